import { type Signal, useSignal } from "@preact/signals";
import type { RefObject } from "preact";
import { useEffect } from "preact/hooks";
import { watch } from "../broker/socket";

export interface Picture {
  jpeg_base64?: string;
  frame?: string;
  screen_state?: string;
  black?: boolean;
  problem?: string;
}

/** A phone's screen. It is captured only while `element` can be seen. */
export function usePicture(element: RefObject<Element | null>, args: { serial: string }): Signal<Picture> {
  const picture = useSignal<Picture>({});
  const request = JSON.stringify(args);
  useEffect(() => {
    let stop: (() => void) | undefined;
    let isInView = false;
    const show = (next: Picture): void => {
      picture.value = next;
    };
    function decide(): void {
      stop?.();
      const watcher = {
        args: () => JSON.parse(request),
        update: show,
        failed: (error: Error) => show({ problem: error.message }),
      };
      stop = isInView && !document.hidden ? watch("de_watch", watcher) : undefined;
    }
    const observer = new IntersectionObserver((entries) => {
      isInView = entries.at(-1)?.isIntersecting ?? false;
      decide();
    });
    if (element.current) observer.observe(element.current);
    document.addEventListener("visibilitychange", decide);
    return () => {
      observer.disconnect();
      document.removeEventListener("visibilitychange", decide);
      stop?.();
    };
  }, [element, request, picture]);
  return picture;
}

export function source({ jpeg_base64 }: Picture): string {
  return `data:image/jpeg;base64,${jpeg_base64}`;
}
