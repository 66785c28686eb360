import { Activity, Zap } from "lucide-react";
import type { Anomaly, Incident } from "../api/schema";
import type { Mark } from "../graph/picture";
import type { Link, Step } from "./steps";
import { subjectId } from "./wording";

export const FAULTY: Mark = { tone: "fault", word: "Faulty step", icon: Zap };
export const ANOMALOUS: Mark = { tone: "anomaly", word: "Anomalous step", icon: Activity };
const FAULTY_DATA: Mark = { ...FAULTY, word: "Faulty data" };
const AT_RISK: Mark = { tone: "risk", word: "At risk", meaning: "Downstream of a fault" };
export const AFFECTED_PATH: Mark = { tone: "fault", word: "Affected path" };

/** What some incidents say about each part of a graph. */
export class Marks {
  private readonly causes: Set<string>;
  private readonly anomalies: Map<string, Anomaly[]>;
  private readonly atRisk: Set<string>;

  constructor(private readonly incidents: readonly Incident[]) {
    const anomalies = incidents.flatMap((incident) => incident.anomalies);
    this.causes = new Set(incidents.map((incident) => subjectId(incident.root_cause)));
    this.anomalies = Map.groupBy(anomalies, subjectId);
    this.atRisk = new Set(incidents.flatMap((incident) => incident.at_risk.map(({ id }) => id)));
  }

  ofJob(jobId = ""): Mark | undefined {
    if (this.causes.has(jobId)) return FAULTY;
    return this.anomalies.has(jobId) ? ANOMALOUS : undefined;
  }

  anomaliesOf(jobId = ""): Anomaly[] {
    return this.anomalies.get(jobId) ?? [];
  }

  ofDataset(datasetId: string): Mark | undefined {
    if (this.causes.has(datasetId)) return FAULTY_DATA;
    return this.atRisk.has(datasetId) ? AT_RISK : undefined;
  }

  pathHolds(datasetId: string): boolean {
    return this.incidents.some(({ path_ids }) => path_ids.includes(datasetId));
  }

  pathFollows({ step, dataset, to }: Link): boolean {
    const touches = (ends: Step["inputs"], id?: string) => ends.some((end) => end.dataset === id);
    return this.incidents.some(({ path_ids: path, root_cause }) => {
      const place = path.indexOf(dataset);
      if (place < 0) return false;
      if (to === step.id) return touches(step.outputs, path[place + 1]);
      return place === 0
        ? step.job?.id === root_cause.job_id
        : touches(step.inputs, path[place - 1]);
    });
  }
}
