import { inWords } from "../text/names";

const NAMES: Partial<Record<string, string>> = {
  logic_change: "Logic",
  parameter_shift: "Parameters",
  type_usage: "Types",
  freshness: "Timing",
  behavioral_deviation: "Overall behaviour",
};

/** Of a kind of anomaly, or of a part of the similarity. */
export const kindName = (kind: string) => NAMES[kind] ?? inWords(kind);

/** A deviation only sums up the others, so it is told only where there are none. */
export function particular<T>(found: readonly T[], kindOf: (one: T) => string): readonly T[] {
  const others = found.filter((one) => kindOf(one) !== "behavioral_deviation");
  return others.length > 0 ? others : found;
}
