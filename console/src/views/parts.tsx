// Small pieces that several views share.
import type { ComponentChildren, JSX } from "preact";
import { who } from "../broker/events";
import type { Labels, Origin, Summary } from "../broker/types";
import { complain } from "../state/notices";

export function StatusDot({ device }: { device: Summary }): JSX.Element {
  const health = device.status !== "connected" ? "down" : device.state === "crashed" ? "crashed" : "up";
  return <span class="dot" data-health={health} role="img" aria-label={device.status} title={device.status} />;
}

export function State({ device }: { device: Summary }): JSX.Element {
  const word = device.status === "connected" ? device.state : device.status;
  return (
    <span class="pill" data-state={word}>
      {word}
    </span>
  );
}

export function Who({ origin }: { origin: Origin }): JSX.Element {
  return (
    <span class="who" data-actor={origin.actor} title={origin.actor}>
      {who(origin)}
    </span>
  );
}

export function labelWords(labels: Labels): string[] {
  return Object.entries(labels).map(([key, value]) => `${key}=${value}`);
}

interface ToggleProps {
  on: boolean;
  set(on: boolean): unknown;
  children: ComponentChildren;
}

export function Toggle({ on, set, children }: ToggleProps): JSX.Element {
  return (
    <button type="button" aria-pressed={on} onClick={() => set(!on)}>
      {children}
    </button>
  );
}

interface ActionProps {
  run(): Promise<unknown>;
  primary?: boolean;
  children: ComponentChildren;
}

/** A button that makes a call, and shows why if that fails. */
export function Action({ run, primary, children }: ActionProps): JSX.Element {
  return (
    <button type="button" class={primary ? "primary" : undefined} onClick={() => run().catch(complain)}>
      {children}
    </button>
  );
}

interface FormProps {
  submit(fields: Record<string, string>, form: HTMLFormElement): Promise<unknown>;
  class?: string;
  children: ComponentChildren;
}

export function Form({ submit, children, ...rest }: FormProps): JSX.Element {
  function onSubmit(event: SubmitEvent): void {
    const form = event.currentTarget as HTMLFormElement;
    event.preventDefault();
    submit(Object.fromEntries(new FormData(form)) as Record<string, string>, form).catch(complain);
  }
  return (
    <form class={rest.class ?? "row"} onSubmit={onSubmit}>
      {children}
    </form>
  );
}

export function Options({ of }: { of: readonly (string | number)[] }): JSX.Element {
  return (
    <>
      {of.map((value) => (
        <option key={value}>{value}</option>
      ))}
    </>
  );
}
