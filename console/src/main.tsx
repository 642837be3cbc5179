import "@xterm/xterm/css/xterm.css";
import "./styles/base.css";
import "./styles/farm.css";
import "./styles/device.css";
import { render } from "preact";
import { checkSession, followLink } from "./broker/session";
import { watchFarm } from "./state/farm";
import { complain } from "./state/notices";
import { App } from "./views/App";

addEventListener("hashchange", () => followLink().catch(complain));
followLink().catch(complain).then(checkSession);
watchFarm();
render(<App />, document.getElementById("app") as HTMLElement);
