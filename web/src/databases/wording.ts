import type { Drift, Flow } from "../api/schema";
import { count, spellMetric } from "../text/numbers";

export const spellSize = (bytes: number) => spellMetric("bytes", bytes);

export const spellFlow = ({ from, to, directed }: Flow) => `${from} ${directed ? "→" : "↔"} ${to}`;

export const withoutDatabase = (table: string) => table.slice(table.indexOf(".") + 1);

export const asSentence = (clause: string) =>
  `${clause.charAt(0).toUpperCase()}${clause.slice(1)}.`;

export function spellDrift(drift: Drift): string {
  const { columns, differing_rows, missing_rows, extra_rows, sampled } = drift;
  const parts = [
    [differing_rows, `with another ${columns.join(", ") || "value"}`],
    [missing_rows, "missing"],
    [extra_rows, "extra"],
  ] as const;
  const counts = parts.flatMap(([rows, how]) => (rows ? `${count(rows, "row")} ${how}` : []));
  return `${counts.join(", ")}${sampled ? " (sampled)" : ""}`;
}
