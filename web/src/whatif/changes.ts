import type { Change, ChangeKind } from "../api/schema";

/** The one thing, besides its subject, that a kind of change takes. */
export type Setting = {
  key: "to" | "fraction" | "factor";
  label: string;
  /** Stands in where the server needs a value and none is given. */
  usual?: string;
};

type Kind = { name: string; of: "column" | "dataset" | "either"; setting?: Setting };

const FRACTION: Setting = { key: "fraction", label: "Fraction" };

export const KINDS: Record<ChangeKind, Kind> = {
  drop: { name: "is dropped", of: "either" },
  rename: {
    name: "is renamed",
    of: "either",
    setting: { key: "to", label: "New name", usual: "new_name" },
  },
  retype: {
    name: "changes type",
    of: "column",
    setting: { key: "to", label: "New type", usual: "VARCHAR" },
  },
  nulls: { name: "gets nulls", of: "column", setting: FRACTION },
  rescale: { name: "is rescaled", of: "column", setting: { key: "factor", label: "Factor" } },
  duplicate_rows: { name: "gets duplicate rows", of: "dataset", setting: FRACTION },
  lose_rows: { name: "loses rows", of: "dataset", setting: FRACTION },
  logic: { name: "gets new logic", of: "either" },
  late: { name: "comes late", of: "dataset" },
};

/** A link's parameters have the names of a change's keys. What its kind cannot use is ignored. */
export function changeIn(params: URLSearchParams): Change | undefined {
  const dataset = params.get("dataset");
  if (!dataset) return undefined;
  const asked = params.get("kind") ?? "";
  const kind = Object.hasOwn(KINDS, asked) ? (asked as ChangeKind) : "drop";
  const { of, setting } = KINDS[kind];
  const given = (name: string) => params.get(name) || undefined;
  return {
    kind,
    dataset,
    column: of === "dataset" ? undefined : given("column"),
    sql: kind === "logic" ? given("sql") : undefined,
    // A number goes as it was typed: the server reads it, or says what is wrong with it.
    ...(setting && { [setting.key]: given(setting.key) ?? setting.usual }),
  };
}

export const lacksColumn = ({ kind, column }: Change) => KINDS[kind].of === "column" && !column;

export const formatChange = ({ kind, column }: Change, dataset: string) =>
  `${column ? `${dataset}.${column}` : dataset} ${KINDS[kind].name}`;
