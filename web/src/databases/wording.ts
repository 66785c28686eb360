import type { Drift, Flow } from "../api/schema";
import { count, formatMetric } from "../text/numbers";

export const formatSize = (bytes: number) => formatMetric("bytes", bytes);

export const formatFlow = ({ from, to, directed }: Flow) => `${from} ${directed ? "→" : "↔"} ${to}`;

export const withoutDatabase = (table: string) => table.slice(table.indexOf(".") + 1);

export const asSentence = (clause: string) =>
  `${clause.charAt(0).toUpperCase()}${clause.slice(1)}.`;

export function formatDrift(drift: Drift): string {
  const { columns, differing_rows, missing_rows, extra_rows, sampled } = drift;
  const parts = [
    [differing_rows, `with another ${columns.join(", ") || "value"}`],
    [missing_rows, "missing"],
    [extra_rows, "extra"],
  ] as const;
  const counts = parts.flatMap(([rows, how]) => (rows ? `${count(rows, "row")} ${how}` : []));
  return `${counts.join(", ")}${sampled ? " (sampled)" : ""}`;
}
