import { useAddress } from "../address";
import type { Anomaly, Dataset, Incident, IncidentDetails, Lineage, Outcome } from "../api/schema";
import { DatasetLink } from "../parts/AssetLink";
import { DataTable } from "../parts/DataTable";
import { Panel } from "../parts/Panel";
import { Time } from "../parts/Time";
import { kindName } from "../runs/kinds";
import { formatShare } from "../text/numbers";
import { SeverityBadge } from "./Badges";
import { firstOf, subjectName } from "./wording";

type Props = { incident: Incident };

function EvidenceLink({ anomaly }: { anomaly: Anomaly }) {
  const href = useAddress().changed({ tab: undefined, anomaly: anomaly.id });
  return (
    <a className="link clamped" href={href}>
      {subjectName(anomaly)}
    </a>
  );
}

function Share({ of }: { of: number }) {
  return (
    <span className="share">
      <span className="track">
        <span style={{ width: `${100 * of}%` }} />
      </span>
      {formatShare(of)}
    </span>
  );
}

export function Causes({ incident }: Props) {
  return (
    <Panel
      wide
      title="Causes"
      note="Likeliest first. The shares rank them, and are not probabilities"
    >
      <DataTable
        name="causes"
        rows={incident.causes}
        fields={[
          {
            name: "Job",
            value: subjectName,
            show: (cause) => (
              <>
                <EvidenceLink anomaly={firstOf(incident, cause)} />
                <span className="muted">{cause.owners.join(", ")}</span>
              </>
            ),
          },
          { name: "Why", value: ({ why }) => why },
          {
            name: "Suspicion",
            numeric: true,
            value: ({ score }) => score,
            show: ({ score }) => <Share of={score} />,
          },
        ]}
      />
    </Panel>
  );
}

const LIKELY_TO: Record<Outcome, string> = {
  fails: "Fail",
  changes: "Change",
  may_change: "Maybe change",
  unaffected: "Hold",
};

/** An asset that nobody owns is the concern of whoever owns the job that writes it. */
function ownersIn({ edges, jobs }: Lineage): (asset: Dataset) => string {
  const ofJob = new Map(jobs.map(({ id, owners }) => [id, owners]));
  const into = Map.groupBy(edges, (edge) => edge.to);
  return ({ id, owners }) => {
    const ofWriters = into.get(id)?.flatMap(({ job_id }) => ofJob.get(job_id ?? "") ?? []);
    return [...new Set(owners.length > 0 ? owners : ofWriters)].join(", ");
  };
}

export function AtRisk({ incident, lineage }: IncidentDetails) {
  return (
    <Panel wide title="Assets at risk" note="How likely each is to fail or change">
      {incident.at_risk.length === 0 ? (
        <p className="muted">Nothing downstream is at risk.</p>
      ) : (
        <DataTable
          name="assets at risk"
          rows={incident.at_risk}
          fields={[
            {
              name: "Asset",
              value: ({ name }) => name,
              show: (asset) => <DatasetLink dataset={asset} />,
            },
            { name: "Owners", value: ownersIn(lineage) },
            { name: "Likely to", value: ({ outcome }) => LIKELY_TO[outcome] },
            {
              name: "Probability",
              numeric: true,
              value: ({ probability }) => probability,
              show: ({ probability }) => <Share of={probability} />,
            },
          ]}
        />
      )}
    </Panel>
  );
}

export function Anomalies({ incident }: Props) {
  return (
    <Panel wide title="Anomalies" note="Choose a job to see the evidence">
      <DataTable
        name="anomalies"
        rows={incident.anomalies}
        fields={[
          { name: "Time", value: ({ time }) => time, show: ({ time }) => <Time iso={time} /> },
          {
            name: "Job",
            value: subjectName,
            show: (one) => <EvidenceLink anomaly={one} />,
          },
          {
            name: "Finding",
            value: ({ kind, details }) => `${kindName(kind)}: ${details}`,
            show: ({ details }) => details,
          },
          {
            name: "Severity",
            value: ({ severity }) => severity,
            show: ({ severity }) => <SeverityBadge severity={severity} />,
          },
        ]}
      />
    </Panel>
  );
}
