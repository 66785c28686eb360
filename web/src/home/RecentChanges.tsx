import type { ReactNode } from "react";
import { useRecentChanges } from "../api/queries";
import type { GraphChange } from "../api/schema";
import { ChangeList } from "../changes/ChangeList";
import { Loaded } from "../parts/Loaded";
import { DAY_MS, formatDay } from "../parts/Time";
import { report } from "../report/report";
import { to } from "../routes";

export function RecentChanges({ children }: { children?: ReactNode }) {
  const query = useRecentChanges();
  const since = query.data?.since;
  return (
    <section className="side" aria-label="Recent changes">
      <header>
        <h2>Recent changes</h2>
        {since && <span className="muted">Since {formatDay(since)}</span>}
      </header>
      <Loaded query={query} what="the changes">
        {({ changes }) =>
          changes.length > 0 ? (
            <ChangeList changes={changes} linkTo={linkTo} />
          ) : (
            <p className="nothing">No job, logic, edge or schema has changed.</p>
          )
        }
      </Loaded>
      {children}
    </section>
  );
}

/** Its diff, or else the lineage around it, compared with the day before. */
function linkTo({ dataset, job, time, kind, incident_id: anomaly }: GraphChange): string {
  if (anomaly) return to.incident(anomaly, { anomaly });
  if (!dataset) return to.job(job?.id ?? "");
  const before = Date.parse(time) - (kind === "vanished_edge" ? 0 : DAY_MS);
  const since = report ? undefined : new Date(before).toISOString().slice(0, 10);
  return to.lineage(dataset.id, { hops: "1", since });
}
