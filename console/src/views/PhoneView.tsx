import { useSignal } from "@preact/signals";
import type { JSX } from "preact";
import { useEffect, useRef } from "preact/hooks";
import { call } from "../broker/socket";
import { type Device, mayWrite } from "../state/farm";
import { change } from "../state/leases";
import { complain } from "../state/notices";
import { Action, Form, Toggle } from "./parts";
import { type Picture, source, usePicture } from "./usePicture";

const KEYS = {
  Back: "back",
  Home: "home",
  Recent: "recent",
  Enter: "enter",
  Delete: "delete",
  Power: "power",
  "Vol +": "volume_up",
  "Vol −": "volume_down",
};
/** In pixels of the picture. */
const SHORTEST_SWIPE = 12;
const SHORTEST_HOLD_MS = 500;

interface Element {
  ref: string;
  text?: string;
  desc?: string;
  id?: string;
  class: string;
  clickable?: boolean;
  bounds: [number, number, number, number];
}

interface Touch {
  x: number;
  y: number;
  time: number;
  frame?: string;
}

function Overlay({ device, picture, size }: { device: Device; picture: Picture; size: [number, number] }): JSX.Element {
  const elements = useSignal<Element[]>([]);
  useEffect(() => {
    let isCurrent = true;
    const show = (tree: { elements: Element[] }): void => {
      if (isCurrent) elements.value = tree.elements;
    };
    const read = () => call<{ elements: Element[] }>("de_ui_tree", { serial: device.address, format: "json" });
    const settled = setTimeout(() => read().then(show, complain), 200);
    return () => {
      clearTimeout(settled);
      [isCurrent, elements.value] = [false, []];
    };
  }, [device.address, picture]);
  const percent = (length: number, axis: 0 | 1): string => `${(100 * length) / size[axis]}%`;
  return (
    <>
      {elements.value.map(({ ref, bounds: [left, top, right, bottom], ...element }) => (
        <div
          key={ref}
          class={element.clickable ? "element clickable" : "element"}
          title={[element.text, element.desc, element.id, element.class].filter(Boolean).join("\n")}
          style={{
            left: percent(left, 0),
            top: percent(top, 1),
            width: percent(right - left, 0),
            height: percent(bottom - top, 1),
          }}
        >
          <span>{ref}</span>
        </div>
      ))}
    </>
  );
}

function gesture(device: Device, from: Touch, to: Touch): Promise<unknown> {
  const [{ x, y, frame }, ms] = [from, Math.min(Math.round(to.time - from.time), 5000)];
  if (Math.hypot(to.x - x, to.y - y) < SHORTEST_SWIPE) {
    return change(device, "de_tap", { x, y, frame, hold_ms: ms < SHORTEST_HOLD_MS ? undefined : ms });
  }
  return change(device, "de_swipe", { x1: x, y1: y, x2: to.x, y2: to.y, frame, duration: Math.max(ms, 50) / 1000 });
}

function Display({ device, withElements }: { device: Device; withElements: boolean }): JSX.Element {
  const [holder, down] = [useRef<HTMLDivElement>(null), useRef<Touch | undefined>(undefined)];
  const [picture, size] = [usePicture(holder, { serial: device.address }).value, useSignal<[number, number]>([9, 20])];
  const [width, height] = size.value;
  function touch(event: PointerEvent): Touch {
    const box = (event.currentTarget as HTMLElement).getBoundingClientRect();
    const scale = (share: number, length: number): number => Math.min(length - 1, Math.max(0, share * length));
    const x = scale((event.clientX - box.left) / box.width, width);
    return { x, y: scale((event.clientY - box.top) / box.height, height), time: event.timeStamp, frame: picture.frame };
  }
  function onPointerDown(event: PointerEvent): void {
    (event.currentTarget as HTMLElement).setPointerCapture(event.pointerId);
    down.current = event.button === 0 && mayWrite(device.host) ? touch(event) : undefined;
  }
  function onPointerUp(event: PointerEvent): void {
    if (down.current) gesture(device, down.current, touch(event)).catch(complain);
    down.current = undefined;
  }
  const dark = picture.screen_state === "off" ? "The screen is off." : "This window may forbid screenshots.";
  return (
    <div class="phone" ref={holder}>
      {picture.jpeg_base64 && (
        <div
          class="glass"
          style={{ "--ratio": width / height }}
          onPointerDown={onPointerDown}
          onPointerUp={onPointerUp}
        >
          <img
            src={source(picture)}
            alt={`The screen of ${device.name}`}
            draggable={false}
            onLoad={({ currentTarget: image }) => (size.value = [image.naturalWidth, image.naturalHeight])}
          />
          {withElements && <Overlay device={device} picture={picture} size={size.value} />}
          {picture.black && <p class="caption">{dark}</p>}
        </div>
      )}
      {picture.problem && <p class="muted">{picture.problem}</p>}
    </div>
  );
}

export function PhoneView({ device }: { device: Device }): JSX.Element {
  const withElements = useSignal(false);
  const type = ({ text }: Record<string, string>, form: HTMLFormElement): Promise<void> =>
    change(device, "de_type_text", { text, clear_first: false }).then(() => form.reset());
  return (
    <section class="stage">
      <div class="row toolbar">
        {mayWrite(device.host) && (
          <>
            <span class="group">
              {Object.entries(KEYS).map(([name, key]) => (
                <Action key={key} run={() => change(device, "de_press_key", { key })}>
                  {name}
                </Action>
              ))}
            </span>
            <Form submit={type}>
              <input name="text" aria-label="Text" placeholder="Type into the field" autocomplete="off" required />
            </Form>
            <Form submit={({ target }) => change(device, "de_find_and_tap", { target })}>
              <input name="target" aria-label="Label or ref to tap" placeholder="Tap a label or ref" required />
            </Form>
          </>
        )}
        <span class="grow" />
        <Toggle on={withElements.value} set={(on) => (withElements.value = on)}>
          Elements
        </Toggle>
      </div>
      <Display device={device} withElements={withElements.value} />
    </section>
  );
}
