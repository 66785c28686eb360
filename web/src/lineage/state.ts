import type { NeighbourhoodQuery } from "../api/queries";
import type { DatasetKind } from "../api/schema";
import { EVIDENCE } from "../graph/evidence";

export const HOPS = ["1", "2", "3", "all"] as const;
export const FOLDS = ["database", "schema", "pipeline"] as const;
export const KINDS: DatasetKind[] = [
  "table",
  "file",
  "topic",
  "dashboard",
  "ml_model",
  "check",
  "metric",
];

export type Fold = (typeof FOLDS)[number];
export type State = ReturnType<typeof stateOf>;

/** A lane of ten cards fits a laptop's screen. Folded, there is room for far more. */
export const BOUNDS = { open: { fan: 10, limit: 150 }, folded: { fan: 300, limit: 5_000 } };

/** What the link says. Anything in it that makes no sense is passed over. */
export function stateOf(params: URLSearchParams) {
  const day = (name: string) => {
    const text = params.get(name) ?? "";
    return /^\d{4}-\d\d-\d\d$/.test(text) && Date.parse(text) ? text : undefined;
  };
  const [, id, column] = /^([^:]+):(.+)/s.exec(params.get("trace") ?? "") ?? [];
  const hideable: string[] = [...KINDS, ...EVIDENCE];
  return {
    hops: HOPS.find((hops) => hops === params.get("hops")) ?? "2",
    expand: params.getAll("expand"),
    fold: FOLDS.find((fold) => fold === params.get("fold")),
    unfold: params.getAll("unfold"),
    /** The datasets whose columns are listed. */
    open: params.getAll("open"),
    trace: id && column ? { id, column } : undefined,
    without: params.getAll("without").filter((word) => hideable.includes(word)),
    at: day("at"),
    since: day("at") ? undefined : day("since"),
  };
}

export const endOf = (day?: string) => day && `${day}T23:59:59.999Z`;

export function questionOf(id: string | undefined, state: State): NeighbourhoodQuery {
  const { hops, expand, fold, trace, without, at, since } = state;
  return {
    name: id,
    depth: hops === "all" ? undefined : Number(hops),
    ...BOUNDS[fold ? "folded" : "open"],
    expand,
    trace: trace && `${trace.id}:${trace.column}`,
    without,
    at: endOf(at),
    since: endOf(since),
  };
}

export const toggled = (list: readonly string[], item: string) =>
  list.includes(item) ? list.filter((other) => other !== item) : [...list, item];
