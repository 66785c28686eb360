import { useRuns } from "../api/profiles";
import type { Anomaly, ScoredRun } from "../api/schema";
import { Loaded } from "../parts/Loaded";
import { MetricPanel } from "../runs/MetricPanel";
import { DURATION, metricsOf, readingsOf, SIMILARITY } from "../runs/readings";

type Props = { anomaly: Anomaly; jobId: string };

/** So many runs before an anomaly show what was normal. */
const MIN_BEFORE = 10;
/** The server gives this many unless asked for more. */
const LATEST = 60;

/** Runs tell of their metrics, but not of their calls. */
export const hasHistory = ({ measurement, kind, job_id }: Anomaly) =>
  job_id !== null && measurement !== null && kind !== "call_frequency";

/** The runs before an anomaly and, while it is recent, those since. */
export function History({ anomaly, jobId }: Props) {
  return (
    <Loaded query={useRuns(jobId, {}, anomaly.time)} what="the runs">
      {(runs) => {
        const before = runs.filter(({ time }) => new Date(time) < new Date(anomaly.time));
        const isOld = runs.length >= LATEST && before.length < MIN_BEFORE;
        return isOld ? (
          <Earlier anomaly={anomaly} jobId={jobId} />
        ) : (
          <Plotted anomaly={anomaly} runs={runs} />
        );
      }}
    </Loaded>
  );
}

function Earlier({ anomaly, jobId }: Props) {
  return (
    <Loaded query={useRuns(jobId, { until: anomaly.time })} what="the runs">
      {(runs) => <Plotted anomaly={anomaly} runs={runs} />}
    </Loaded>
  );
}

function Plotted({ anomaly, runs: all }: { anomaly: Anomaly; runs: ScoredRun[] }) {
  const { run_id, time, kind } = anomaly;
  const measurement = hasHistory(anomaly) ? anomaly.measurement : null;
  const own = all.find((run) => run.time === time && run.run_id === run_id);
  const runs = own ? all.filter(({ step }) => step === own.step) : all;
  const metric = measurement?.metric ?? telling(anomaly, metricsOf(runs));
  if (!metric) return null;
  const readings = readingsOf(runs, metric).map((reading, place) =>
    measurement && runs[place] === own
      ? { ...reading, seen: measurement.seen, band: measurement, anomalous: true }
      : reading,
  );
  const word = own ? "This run" : kind === "freshness" ? "Overdue" : "This anomaly";
  return (
    <MetricPanel metric={metric} readings={readings} moment={{ time: new Date(time), word }} />
  );
}

/** For an anomaly that measures nothing. Failures and gaps show best among the durations. */
function telling({ kind }: Anomaly, metrics: string[]): string | undefined {
  const wanted = kind === "failure" || kind === "freshness" ? DURATION : SIMILARITY;
  return metrics.includes(wanted) ? wanted : metrics[0];
}
