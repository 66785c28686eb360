import "./bars.css";
import { type ReactNode, useState } from "react";
import { formatNumber } from "../text/numbers";
import type { Tone } from "./Badge";

export type Bar = {
  name: string;
  href?: string;
  note?: string;
  value: number;
  /** Where it begins, if not at nought. */
  start?: number;
  /** The value in words. */
  text: ReactNode;
};

type Props = {
  bars: readonly Bar[];
  /** The value that fills the width. By default, the farthest that a bar reaches. */
  full?: number;
  tone?: Tone;
  first?: number;
};

const MORE = 100;

export function Bars({ bars, full, tone = "accent", first = 10 }: Props) {
  const [most, setMost] = useState(first);
  const end = full ?? bars.reduce((far, { start = 0, value }) => Math.max(far, start + value), 0);
  const share = (amount: number) => `${(100 * amount) / (end || 1)}%`;
  return (
    <>
      <ul className="bars" data-tone={tone}>
        {bars.slice(0, most).map(({ name, href, note, value, start = 0, text }, index) => (
          // biome-ignore lint/suspicious/noArrayIndexKey: bars hold no state, and names can repeat
          <li key={index}>
            <span className="name" title={name}>
              {href ? (
                <a className="one-line link" href={href}>
                  {name}
                </a>
              ) : (
                <span className="one-line">{name}</span>
              )}
              {note && (
                <span className="one-line muted" title={note}>
                  {note}
                </span>
              )}
            </span>
            <span className="track">
              <span style={{ marginLeft: share(start), width: share(value) }} />
            </span>
            <span className="amount">{text}</span>
          </li>
        ))}
      </ul>
      {bars.length > most && (
        <button
          type="button"
          className="link"
          onClick={() => setMost(most + MORE)}
          data-on-screen-only
        >
          Show more of the other {formatNumber(bars.length - most)}
        </button>
      )}
    </>
  );
}
