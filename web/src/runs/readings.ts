import type { Measurement, ScoredRun } from "../api/schema";

export const DURATION = "duration_seconds";
export const SIMILARITY = "similarity";

/** One run's value of one metric. A run that broke off may have none. */
export type Reading = {
  time: Date;
  seen?: number;
  band?: Measurement;
  failed: boolean;
  anomalous: boolean;
};

/** The kind of anomaly that judges each metric, in the order in which metrics are shown. */
const DETECTED_BY: [RegExp, string][] = [
  [/^duration/, "duration"],
  [/^(rows|bytes)_[a-z]+$/, "volume"],
  [/^cpu/, "cpu"],
  [/^peak_memory/, "memory"],
  [/^similarity$/, "behavioral_deviation"],
  [/^failed_checks/, "failure"],
  [/^rows_written:/, "volume"],
  [/^null_share/, "nulls"],
  [/^calls:/, "call_frequency"],
];

export const hasFailed = ({ state }: ScoredRun) => state === "failed" || state === "aborted";

export function readingsOf(runs: readonly ScoredRun[], metric: string): Reading[] {
  const judge = DETECTED_BY.find(([names]) => names.test(metric))?.[1];
  return runs.map((run) => {
    const band = run.bands.find((one) => one.metric === metric);
    const seen = metric === SIMILARITY ? run.similarity : (band?.seen ?? run.metrics[metric]);
    const isOutside = band ? band.seen > band.high || band.seen < band.low : metric === SIMILARITY;
    return {
      time: new Date(run.time),
      seen: seen ?? undefined,
      band,
      failed: hasFailed(run),
      anomalous: isOutside && !!judge && run.anomalies.includes(judge),
    };
  });
}

/** All that these runs can be plotted by. Of the many columns' nulls, the anomalous lead. */
export function metricsOf(runs: readonly ScoredRun[]): string[] {
  const names = new Set(runs.flatMap((run) => Object.keys(run.metrics)));
  if (runs.some(({ similarity }) => similarity !== null)) names.add(SIMILARITY);
  const place = (metric: string) => {
    const found = DETECTED_BY.findIndex(([pattern]) => pattern.test(metric));
    const isOdd = metric.includes(":") && readingsOf(runs, metric).some((one) => one.anomalous);
    return (found < 0 ? DETECTED_BY.length : found) - Number(isOdd) / 2;
  };
  const places = new Map([...names].map((metric) => [metric, place(metric)]));
  return [...places].sort(([, a], [, b]) => a - b).map(([metric]) => metric);
}
