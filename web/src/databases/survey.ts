import type { Drift, Flow, InferenceReport, Redundancy } from "../api/schema";

const pairKey = (from: string, to: string) => JSON.stringify([from, to]);

/** The same whichever way it runs, so that a link outlasts a change of direction. */
export const flowKey = ({ from_id, to_id }: Flow) => `flow:${[from_id, to_id].sort().join("-")}`;

/** What `infer` found, with ways to look things up. A table is `database.table`. */
export class Survey {
  /** The server always sends every part of it. */
  readonly redundancy: Required<Redundancy>;
  private readonly flows: Map<string, Flow>;
  private readonly drifts: Map<string, Drift>;

  constructor(readonly findings: InferenceReport) {
    this.redundancy = findings.redundancy as Required<Redundancy>;
    this.flows = new Map(findings.flows.map((flow) => [pairKey(flow.from, flow.to), flow]));
    this.drifts = new Map(
      this.redundancy.drifted.map((one) => [pairKey(one.source, one.table), one]),
    );
  }

  between(one: string, other: string): Flow | undefined {
    return this.flows.get(pairKey(one, other)) ?? this.flows.get(pairKey(other, one));
  }

  driftOf({ from, to }: Flow): Drift | undefined {
    return this.drifts.get(pairKey(from, to));
  }
}

export const isAccepted = ({ verdict }: Flow) => verdict !== "rejected";

/** The target's columns that it fills. */
export const filledBy = ({ columns }: Flow) =>
  new Set(columns.flatMap(({ to_column, verdict }) => (verdict !== "rejected" && to_column) || []));
