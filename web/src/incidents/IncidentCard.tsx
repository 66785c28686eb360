import "./cards.css";
import type { Incident } from "../api/schema";
import { Time } from "../parts/Time";
import { to } from "../routes";
import { count } from "../text/numbers";
import { Badges, SEVERITIES } from "./Badges";
import { firstOf, foundWith, inBrief, otherJobs, riskInBrief, subjectName } from "./wording";

const MAX_FINDINGS = 6;

export function IncidentCard({ incident }: { incident: Incident }) {
  const { root_cause: cause, severity, status } = incident;
  const found = foundWith(incident, firstOf(incident, cause));
  const spread = otherJobs(incident);
  const isOver = status === "resolved";
  return (
    <article
      className="incident"
      aria-label={subjectName(cause)}
      data-tone={isOver ? "plain" : SEVERITIES[severity].tone}
    >
      <a href={to.incident(incident.id)}>
        <span className="eyebrow">
          <Badges incident={incident} />
          <Time iso={incident.opened} />
        </span>
        <h3 className="clamped">{subjectName(cause)}</h3>
        <dl>
          {found.slice(0, MAX_FINDINGS).map((anomaly) => {
            const [what, how] = inBrief(anomaly);
            return (
              <div key={anomaly.id} title={anomaly.details}>
                <dt>{what}</dt>
                <dd className="clamped">{how}</dd>
              </div>
            );
          })}
          {found.length > MAX_FINDINGS && (
            <div>
              <dt>And</dt>
              <dd>{count(found.length - MAX_FINDINGS, "more finding")}</dd>
            </div>
          )}
          {spread > 0 && (
            <div>
              <dt>Spread to</dt>
              <dd>{count(spread, "other job")}</dd>
            </div>
          )}
        </dl>
        {!isOver && (
          <p className="risk clamped" data-any={incident.at_risk.length > 0}>
            {riskInBrief(incident)}
          </p>
        )}
      </a>
    </article>
  );
}
