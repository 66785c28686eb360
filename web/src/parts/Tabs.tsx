import "./tabs.css";
import type { ReactNode } from "react";
import { formatNumber } from "../text/numbers";

export type Tab = { name: string; href: string; current: boolean; count?: number };

/** The parts of a view, each a link. Any `children` go at the far end. */
export function Tabs({
  label,
  tabs,
  children,
}: {
  label: string;
  tabs: Tab[];
  children?: ReactNode;
}) {
  return (
    <div className="tab-row">
      <nav aria-label={label}>
        {tabs.map(({ name, href, current, count }) => (
          <a key={name} href={href} aria-current={current}>
            {name}
            {!!count && <span className="tally"> {formatNumber(count)}</span>}
          </a>
        ))}
      </nav>
      {children}
    </div>
  );
}
