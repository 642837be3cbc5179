import { useSignal } from "@preact/signals";
import type { JSX } from "preact";
import { useEffect, useRef } from "preact/hooks";
import { call } from "../broker/socket";
import { type Device, mayWrite } from "../state/farm";
import type { Feed } from "../state/feed";
import { change } from "../state/leases";
import { complain } from "../state/notices";
import { preference } from "../state/preference";
import { ENDINGS, enter } from "../terminal/keyboard";
import type { Screen } from "../terminal/screen";
import { HexPane } from "./HexPane";
import { LineForm } from "./LineForm";
import { Action, Form, Options, Toggle } from "./parts";
import { TerminalPane } from "./TerminalPane";

const withTimes = preference("times", false);

function LineControls({ device }: { device: Device }): JSX.Element {
  const control = (args: object): Promise<unknown> => change(device, "serial_control", args);
  if (device.status === "disconnected") {
    return <LineForm line={device.line} verb="Connect" apply={(line) => change(device, "serial_connect", line)} />;
  }
  return (
    <>
      <LineForm line={device.line} verb="Set" apply={control} />
      <span class="grow" />
      {["dtr", "rts"].map((pin) => (
        <span class="group" key={pin}>
          <Action run={() => control({ [pin]: true })}>{pin.toUpperCase()} on</Action>
          <Action run={() => control({ [pin]: false })}>{pin.toUpperCase()} off</Action>
        </span>
      ))}
      <Action run={() => control({ break_ms: 250 })}>Break</Action>
      <Action run={() => change(device, "serial_disconnect")}>Disconnect</Action>
    </>
  );
}

function Search({ screen }: { screen: Screen }): JSX.Element {
  const [input, isMissing] = [useRef<HTMLInputElement>(null), useSignal(false)];
  useEffect(() => {
    // The key that opened this view may still be held down.
    let isFresh = false;
    // Tab belongs to the board, so another key must lead out of the terminal.
    screen.terminal.attachCustomKeyEventHandler((event) => {
      const isExit = event.ctrlKey && (event.key === "]" || event.key === "F");
      if (isExit) event.preventDefault();
      if (isExit) input.current?.focus();
      isFresh ||= event.type === "keydown" && !event.repeat;
      return !isExit && isFresh;
    });
  }, [screen, input]);
  function onKeyDown({ key, shiftKey }: KeyboardEvent): void {
    const text = input.current?.value ?? "";
    if (key === "Escape") screen.terminal.focus();
    isMissing.value = key === "Enter" && !screen.search[shiftKey ? "findNext" : "findPrevious"](text);
  }
  return (
    <input
      ref={input}
      type="search"
      aria-label="Search"
      placeholder="Search (Ctrl+])"
      aria-invalid={isMissing.value}
      onKeyDown={onKeyDown}
    />
  );
}

function Marker({ device }: { device: Device }): JSX.Element {
  return (
    <Form
      submit={({ label }, form) =>
        call("serial_mark", { port: device.address, label }).then(() => form.reset(), complain)
      }
    >
      <input name="label" aria-label="Marker" placeholder="Add a marker" maxLength={1024} required />
    </Form>
  );
}

export function SerialView({ device, feed, screen }: { device: Device; feed: Feed; screen: Screen }): JSX.Element {
  const [asHex, showsLine, writable] = [useSignal(false), useSignal(false), mayWrite(device.host)];
  useEffect(() => screen.terminal.focus(), [screen]);
  screen.terminal.options.disableStdin = !writable;
  return (
    <section class="stage">
      <div class="row toolbar">
        <Search screen={screen} />
        {writable && <Marker device={device} />}
        <span class="grow" />
        <Toggle on={withTimes.value} set={(on) => (withTimes.value = on)}>
          Times
        </Toggle>
        <Toggle on={asHex.value} set={(on) => (asHex.value = on)}>
          Hex
        </Toggle>
        {writable && (
          <>
            <label>
              Enter sends{" "}
              <select value={enter.value} onChange={(event) => (enter.value = event.currentTarget.value as "CR")}>
                <Options of={Object.keys(ENDINGS)} />
              </select>
            </label>
            <Toggle on={showsLine.value} set={(on) => (showsLine.value = on)}>
              Line
            </Toggle>
          </>
        )}
      </div>
      {writable && (showsLine.value || device.status === "disconnected") && (
        <div class="row toolbar">
          <LineControls device={device} />
        </div>
      )}
      <TerminalPane screen={screen} withTimes={withTimes.value} />
      {asHex.value && <HexPane feed={feed} />}
    </section>
  );
}
