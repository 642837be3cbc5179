import type { JSX } from "preact";
import { Form, Options } from "./parts";

const RATES = [9600, 19200, 38400, 57600, 115200, 230400, 460800, 921600, 1500000, 3000000];
const PARITIES = { N: "none", E: "even", O: "odd" };

interface Props {
  /** Such as "115200 8N1". */
  line?: string;
  verb: string;
  apply(settings: object): Promise<unknown>;
}

export function LineForm({ line = "115200 8N1", verb, apply }: Props): JSX.Element {
  const [rate, framing = "8N1"] = line.split(" ");
  function submit({ rate, framing = "", rtscts }: Record<string, string>): Promise<unknown> {
    const [data, parity, stop] = framing;
    const bits = { data_bits: Number(data), stop_bits: Number(stop) };
    return apply({ baud_rate: Number(rate), parity: PARITIES[parity as "N"], ...bits, rtscts: Boolean(rtscts) });
  }
  return (
    <Form submit={submit} key={line}>
      <input name="rate" aria-label="Baud rate" list="rates" size={8} pattern="\d+" defaultValue={rate} required />
      <datalist id="rates">
        <Options of={RATES} />
      </datalist>
      <select name="framing" aria-label="Data bits, parity and stop bits">
        <Options of={[...new Set([framing, "8N1", "8E1", "8O1", "8N2", "7E1", "7O1", "7N2"])]} />
      </select>
      <label>
        <input type="checkbox" name="rtscts" defaultChecked={/rts/i.test(line)} /> RTS/CTS
      </label>
      <button type="submit">{verb}</button>
    </Form>
  );
}
