import { BellOff, MessageSquareText, UserRound } from "lucide-react";
import { useLifting } from "../api/incidents";
import type { Incident } from "../api/schema";
import { useMayDecide } from "../api/session";
import { Time } from "../parts/Time";
import { report } from "../report/report";
import { to } from "../routes";
import { inWords } from "../text/names";
import { count } from "../text/numbers";
import { Badges } from "./Badges";
import { Decisions } from "./Decisions";
import { otherJobs, riskInBrief, subjectId, subjectName } from "./wording";

export function IncidentHeader({ incident }: { incident: Incident }) {
  const { root_cause: cause, owners, notes, actions, silenced_until, status } = incident;
  const mayDecide = useMayDecide();
  const spread = otherJobs(incident);
  return (
    <header className="masthead">
      <div className="title">
        <h2 className="one-line" title={subjectName(cause)}>
          <span className="muted">Incident in </span>
          <a href={(cause.job_id ? to.job : to.lineage)(subjectId(cause))}>{subjectName(cause)}</a>
        </h2>
        <Badges incident={incident} />
      </div>
      {mayDecide && status !== "resolved" && <Decisions incident={incident} />}
      {!mayDecide && !report && status !== "resolved" && (
        <p className="muted">Deciding needs an admin token.</p>
      )}
      <p className="facts">
        <span>
          Opened <Time iso={incident.opened} />
        </span>
        {spread > 0 && <span>Spread to {count(spread, "other job")}</span>}
        {status !== "resolved" && <span className="one-line">{riskInBrief(incident)}</span>}
        {owners.length > 0 && (
          <span className="one-line" title={owners.join(", ")}>
            Owned by {owners.join(", ")}
          </span>
        )}
      </p>
      {(silenced_until || notes.length > 0 || actions.length > 0) && (
        // biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls, so the keyboard must reach it
        <ul className="remarks" aria-label="Notes" tabIndex={0}>
          {silenced_until && <Silence incident={incident} until={silenced_until} />}
          {notes.map((note) => (
            <li key={note} className="with-icon">
              <MessageSquareText />
              {note}
            </li>
          ))}
          {actions.toReversed().map(({ action, by, time }) => (
            <li key={time} className="with-icon">
              <UserRound />
              <span>
                {action === "lifted" ? "Silence lifted" : inWords(action)} by {by},{" "}
                <Time iso={time} />
              </span>
            </li>
          ))}
        </ul>
      )}
    </header>
  );
}

function Silence({ incident, until }: { incident: Incident; until: string }) {
  const lifting = useLifting(incident);
  const mayDecide = useMayDecide();
  return (
    <li className="with-icon">
      <BellOff />
      <span>
        No alerts until <Time iso={until} />
      </span>
      {mayDecide && (
        <button
          type="button"
          className="link"
          disabled={lifting.isPending}
          onClick={() => lifting.mutate()}
        >
          Lift the silence
        </button>
      )}
      {lifting.error && <span role="alert">{lifting.error.message}</span>}
    </li>
  );
}
