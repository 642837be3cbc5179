import type { JSX } from "preact";
import { session, signIn, signOut } from "../broker/session";
import { online } from "../broker/socket";
import { devices, own } from "../state/farm";
import { dismiss, notices } from "../state/notices";
import { route } from "../state/route";
import { switchTheme, theme } from "../state/theme";
import { AuditView } from "./AuditView";
import { DeviceView } from "./DeviceView";
import { FarmView } from "./FarmView";
import { Form } from "./parts";

function SignIn(): JSX.Element {
  return (
    <main class="sign-in">
      <Form class="panel" submit={({ token = "" }) => signIn({ token })}>
        <h1>Sign in to dutbroker</h1>
        <p class="muted">
          Paste a token, or open the link that <code>dutbroker link</code> prints on the broker's host.
        </p>
        <input name="token" type="password" aria-label="Token" placeholder="Token" autocomplete="off" required />
        <button type="submit" class="primary">
          Sign in
        </button>
      </Form>
    </main>
  );
}

function Bar(): JSX.Element {
  const [facts, isAudit] = [own.value, route.value[0] === "audit"];
  return (
    <nav class="row bar">
      <a class="brand" href="#/">
        <img src="icon.svg" alt="" /> dutbroker
      </a>
      <a href="#/" aria-current={!isAudit && "page"}>
        Farm
      </a>
      <a href="#/audit" aria-current={isAudit && "page"}>
        Audit
      </a>
      <span class="grow" />
      {!online.value && (
        <span class="pill" data-state="error" role="status">
          Reconnecting…
        </span>
      )}
      {facts?.read_only && (
        <span class="pill" title={facts.read_only}>
          Read-only
        </span>
      )}
      <span class="muted">{facts && `${facts.principal} on ${facts.host}`}</span>
      <button type="button" onClick={switchTheme}>
        {theme.value === "dark" ? "Light" : "Dark"}
      </button>
      <button type="button" onClick={signOut}>
        Sign out
      </button>
    </nav>
  );
}

function View(): JSX.Element | null {
  const [view, address = ""] = route.value;
  const device = devices.value.get(address);
  if (!own.value) return null;
  if (address && !device) return <main class="page muted">There is no device {address} now.</main>;
  if (view === "audit") return <AuditView device={device?.peek()} />;
  return device ? <DeviceView key={address} listed={device.value} /> : <FarmView />;
}

export function App(): JSX.Element {
  return (
    <>
      {session.value === "out" && <SignIn />}
      {session.value === "in" && <Bar />}
      {session.value === "in" && <View />}
      <div class="notices" role="alert">
        {notices.value.map((text) => (
          <button type="button" key={text} onClick={() => dismiss(text)}>
            {text}
          </button>
        ))}
      </div>
    </>
  );
}
