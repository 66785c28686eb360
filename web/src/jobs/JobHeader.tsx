import { GraduationCap, Waypoints, Zap } from "lucide-react";
import { useIncidentsOf } from "../api/incidents";
import type { JobDetails, TransformationProfile } from "../api/schema";
import { Badge } from "../parts/Badge";
import { KindIcon } from "../parts/KindIcon";
import { Time } from "../parts/Time";
import { to } from "../routes";
import { kindName } from "../runs/kinds";
import { count, formatDuration } from "../text/numbers";
import { involving } from "./JobIncidents";

type Props = { details: JobDetails; profile: TransformationProfile };

export function JobHeader({ details: { job, description }, profile }: Props) {
  const { runs, failures, last_run, schedule, learning } = profile;
  const incident = useIncidentsOf("open", "acknowledged").find(involving(job.id));
  return (
    <header className="masthead">
      <div className="title">
        <KindIcon kind="job" />
        <h2 className="one-line" title={job.name}>
          {job.name}
        </h2>
        {learning.length > 0 && <Badge icon={GraduationCap}>Still learning</Badge>}
      </div>
      {incident && (
        <a className="button" data-tone="fault" href={to.incident(incident.id)}>
          <Zap />
          {incident.root_cause.job_id === job.id
            ? "Root cause of an incident"
            : "Part of an incident"}
        </a>
      )}
      <a className="button" href={to.jobLineage(job.id)}>
        <Waypoints />
        See its lineage
      </a>
      <p className="facts">
        <span className="one-line">In {job.parent?.name ?? job.namespace}</span>
        {job.owners.length > 0 && (
          <span className="one-line">Owned by {job.owners.join(", ")}</span>
        )}
        <span>
          {count(runs, "run")}, {failures || "none"} failed
        </span>
        {last_run && (
          <span>
            Last <Time iso={last_run} />
          </span>
        )}
        {schedule && (
          <span>
            Runs every {formatDuration(schedule.interval_seconds)}, late after{" "}
            <Time iso={schedule.next_due} />
          </span>
        )}
      </p>
      {description && (
        <p className="facts">
          <span className="clamped">{description}</span>
        </p>
      )}
      {learning.length > 0 && (
        <p className="facts">
          Too little history yet to judge: {learning.map(kindName).join(", ")}.
        </p>
      )}
    </header>
  );
}
