import { useAddress } from "../address";
import { useJob } from "../api/queries";
import type { Anomaly, Incident } from "../api/schema";
import { Bars } from "../parts/Bars";
import { Code } from "../parts/Code";
import { Diff } from "../parts/Diff";
import { Panel } from "../parts/Panel";
import { Time } from "../parts/Time";
import { kindName } from "../runs/kinds";
import { formatChange } from "../text/numbers";
import { History, hasHistory } from "./History";
import { firstOf, foundWith, subjectId, subjectName } from "./wording";

const DIFFS: Partial<Record<string, string>> = {
  logic_change: "Change of logic",
  parameter_shift: "Change of parameters",
  schema: "Change of schema",
};
/** Parts that cost less than this are as good as normal. */
const MIN_LOSS = 0.005;

/** The root cause's first, unless the link names another. */
export function useChosenAnomaly(incident: Incident): Anomaly {
  const named = useAddress().params.get("anomaly");
  return (
    incident.anomalies.find(({ id }) => id === named) ?? firstOf(incident, incident.root_cause)
  );
}

/** All that was found in the run of the chosen anomaly. */
export function Evidence({ incident }: { incident: Incident }) {
  const { changed } = useAddress();
  const root = firstOf(incident, incident.root_cause);
  const chosen = useChosenAnomaly(incident);
  const found = foundWith(incident, chosen);
  const isRoot = subjectId(chosen) === subjectId(root) && chosen.time === root.time;
  const measured = found.filter(hasHistory);
  const plotted = measured.find(({ id }) => id === chosen.id) ?? measured[0];
  return (
    <>
      <Panel
        wide
        title={isRoot ? "Root cause" : subjectName(chosen)}
        note={isRoot ? incident.root_cause.why : <Time iso={chosen.time} />}
      >
        <ul className="found">
          {found.map((anomaly) => {
            const { id, kind, details, measurement: band } = anomaly;
            return (
              <li key={id}>
                {hasHistory(anomaly) && measured.length > 1 ? (
                  <a
                    className="link"
                    href={changed({ anomaly: id })}
                    aria-current={anomaly === plotted}
                    title="Plot it"
                  >
                    {kindName(kind)}
                  </a>
                ) : (
                  <strong>{kindName(kind)}</strong>
                )}
                <span>{details}</span>
                <strong>
                  {band && band.expected > 0 && formatChange(band.expected, band.seen)}
                </strong>
              </li>
            );
          })}
        </ul>
        {isRoot && subjectId(chosen) !== subjectId(incident.root_cause) && (
          <p className="muted">
            Found by {subjectName(chosen)}, in what {subjectName(incident.root_cause)} wrote.
          </p>
        )}
      </Panel>
      {chosen.job_id && <History anomaly={plotted ?? chosen} jobId={chosen.job_id} />}
      <Similarity anomaly={chosen} />
      {chosen.job_id && found.some(({ kind }) => kind === "failure") && (
        <WholeError anomaly={chosen} jobId={chosen.job_id} />
      )}
      {found.map(
        ({ id, kind, diff, user }) =>
          diff && (
            <Panel
              wide
              key={id}
              title={DIFFS[kind] ?? kindName(kind)}
              note={user && `Run by ${user}`}
            >
              <Diff>{diff}</Diff>
            </Panel>
          ),
      )}
    </>
  );
}

/** A finding quotes only its first line. */
function WholeError({ anomaly: { run_id, details }, jobId }: { anomaly: Anomaly; jobId: string }) {
  const error = useJob(jobId).data?.details.recent_runs.find((run) => run.run_id === run_id)?.error;
  if (!error || details.includes(error.trim())) return null;
  return (
    <Panel wide title="Error">
      <Code>{error}</Code>
    </Panel>
  );
}

function Similarity({ anomaly: { run_id, similarity, parts } }: { anomaly: Anomaly }) {
  const losses = parts.filter(({ contribution }) => contribution >= MIN_LOSS);
  if (run_id === null || losses.length === 0) return null;
  const bars = losses.map(({ name, contribution }) => ({
    name: kindName(name),
    value: contribution,
    text: `−${contribution.toFixed(2)}`,
  }));
  const table = () => [
    ["part", "similarity", "contribution"],
    ...parts.map(({ name, similarity, contribution }) => [name, similarity, contribution]),
  ];
  const normal = parts.length - losses.length;
  return (
    <Panel title="Similarity by part" table={table}>
      <p className="similarity">
        <strong>{similarity.toFixed(2)}</strong>
        <span className="one-line">where 1 is just like its history</span>
      </p>
      <Bars bars={bars} tone="anomaly" first={6} />
      {normal > 0 && (
        <p className="aside one-line">
          Normal in the other {normal} of {parts.length} parts
        </p>
      )}
    </Panel>
  );
}
