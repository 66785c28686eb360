import { X } from "lucide-react";
import { useAddress } from "../address";
import type { ScoredRun } from "../api/schema";
import { Badge } from "../parts/Badge";
import { DataTable, type Field } from "../parts/DataTable";
import { Panel } from "../parts/Panel";
import { Time } from "../parts/Time";
import { report } from "../report/report";
import { kindName, particular } from "../runs/kinds";
import { hasFailed, metricsOf, SIMILARITY } from "../runs/readings";
import { inWords, metricName } from "../text/names";
import { formatMetric } from "../text/numbers";

const MAX_METRICS = 4;

export function RunTable({ runs }: { runs: ScoredRun[] }) {
  const { changed } = useAddress();
  const metrics = metricsOf(runs).filter((name) => name !== SIMILARITY && !name.includes(":"));
  const kinds = (run: ScoredRun) => particular(run.anomalies, (kind) => kind).map(kindName);
  const comparing = (after: string, before?: string) =>
    !report &&
    before &&
    before !== after && (
      <a className="link" href={changed({ tab: "compare", before, after })}>
        Compare
      </a>
    );
  const fields: Field<ScoredRun>[] = [
    { name: "Time", value: ({ time }) => time, show: ({ time }) => <Time iso={time} /> },
    {
      name: "State",
      value: ({ state }) => state,
      show: (run) =>
        hasFailed(run) ? (
          <Badge tone="fault" icon={X}>
            {inWords(run.state)}
          </Badge>
        ) : (
          inWords(run.state)
        ),
    },
    {
      name: "Anomalies",
      value: (run) => kinds(run).join(", "),
      show: (run) => (
        <span className="kinds">
          {kinds(run).map((kind) => (
            <Badge key={kind} tone="anomaly">
              {kind}
            </Badge>
          ))}
        </span>
      ),
    },
    ...metrics.slice(0, MAX_METRICS).map(
      (metric): Field<ScoredRun> => ({
        name: metricName(metric),
        numeric: true,
        value: (run) => run.metrics[metric],
        show: ({ metrics: { [metric]: value } }) =>
          value !== undefined && formatMetric(metric, value),
      }),
    ),
    {
      name: "Similarity",
      numeric: true,
      value: (run) => run.similarity,
      show: (run) => run.similarity?.toFixed(2),
    },
    {
      name: "Run",
      numeric: true,
      value: (run) => run.run_id,
      show: (run) => (
        <>
          <code className="muted" title={run.run_id}>
            {run.run_id.slice(0, 8)}
          </code>{" "}
          {comparing(run.run_id, runs[runs.indexOf(run) - 1]?.run_id)}
        </>
      ),
    },
  ];
  return (
    <Panel wide title="Runs" note="Latest first">
      <DataTable name="runs" rows={runs.toReversed()} fields={fields} />
    </Panel>
  );
}
