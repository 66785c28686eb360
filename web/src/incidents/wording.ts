import type { Anomaly, AssetAtRisk, Incident } from "../api/schema";
import { kindName, particular } from "../runs/kinds";
import { metricName } from "../text/names";
import { count, formatMetric } from "../text/numbers";

type Subject = Anomaly | Incident["root_cause"];

/** A fault is in a job or, where no job is known, in a dataset. */
export const subjectId = ({ job_id, dataset_id }: Subject) => job_id ?? dataset_id ?? "";
export const subjectName = ({ job, dataset }: Subject) => job?.name ?? dataset ?? "";

/** A stream is one run with many windows, and a run that never came has no id. */
const sameRun = (a: Anomaly, b: Anomaly) => subjectId(a) === subjectId(b) && a.time === b.time;

export function firstOf({ anomalies }: Incident, cause: Incident["root_cause"]): Anomaly {
  const own = anomalies.filter((one) => subjectId(one) === subjectId(cause));
  return (own.find(({ run_id }) => run_id === cause.run_id) ?? own[0] ?? anomalies[0]) as Anomaly;
}

/** All that was found in the same run as `anomaly`. */
export const foundWith = ({ anomalies }: Incident, anomaly: Anomaly) =>
  particular(
    anomalies.filter((other) => sameRun(other, anomaly)),
    ({ kind }) => kind,
  );

/** An anomaly in a few words: what is off, and how. */
export function inBrief({ kind, measurement, details, diff }: Anomaly): [string, string] {
  if (measurement && kind !== "failure" && kind !== "behavioral_deviation") {
    const { metric, seen, expected } = measurement;
    const how = `${formatMetric(metric, seen)}, usually ${formatMetric(metric, roughly(expected))}`;
    const thing = metric.split(":").slice(1).at(-1);
    return thing ? [kindName(kind), `${thing}: ${how}`] : [metricName(metric), how];
  }
  if (kind === "logic_change" && diff) {
    const lines = (sign: string) => diff.split("\n").filter((line) => line.startsWith(sign)).length;
    return [kindName(kind), `Changed: +${lines("+")} -${lines("-")} lines`];
  }
  const seen = details.replace(
    /, (where it should have completed(?=:)|(where|which) .*)|^The schema changed: |\.$/gs,
    "",
  );
  return [kindName(kind), seen];
}

const roughly = (value: number) => Number(value.toPrecision(2));

const isSeenByPeople = ({ kind }: AssetAtRisk) => kind === "dashboard" || kind === "ml_model";

/** Names a dashboard or model where there is one, since that is what people will notice. */
export function riskInBrief({ at_risk: assets }: Incident): string {
  const first = assets.find(isSeenByPeople) ?? assets[0];
  if (!first) return "Nothing downstream is at risk";
  return `At risk: ${first.name}${assets.length > 1 ? ` and ${count(assets.length - 1, "other")}` : ""}`;
}

export const otherJobs = ({ anomalies, root_cause: cause }: Incident) =>
  new Set(anomalies.flatMap(({ job_id }) => (job_id === cause.job_id ? [] : (job_id ?? [])))).size;
