import type { ITheme } from "@xterm/xterm";

/** A selection swaps the text's colour with the background's. */
function theme(background: string, foreground: string, inactive: string, palette: ITheme): ITheme {
  const selection = { selectionBackground: foreground, selectionInactiveBackground: inactive };
  return { background, foreground, cursor: foreground, selectionForeground: background, ...selection, ...palette };
}

export const COLOURS = {
  dark: theme("#0d1117", "#dbe2ea", "#9aa5b3", {
    red: "#f47174",
    green: "#5fd38d",
    yellow: "#e8c15a",
    blue: "#6cb0ff",
    magenta: "#c9a0ff",
    cyan: "#5fd0d8",
  }),
  light: theme("#ffffff", "#1c2430", "#5b6675", {
    red: "#c62f38",
    green: "#157a43",
    yellow: "#8a6100",
    blue: "#1f5fcf",
    magenta: "#7a45d1",
    cyan: "#0b7580",
  }),
};
