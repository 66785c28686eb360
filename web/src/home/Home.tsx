import "./home.css";
import { CircleCheck } from "lucide-react";
import { useIncident, useIncidents } from "../api/incidents";
import { useOverview } from "../api/queries";
import type { Incident } from "../api/schema";
import { IncidentDiagram } from "../incidents/IncidentDiagram";
import { subjectName } from "../incidents/wording";
import { Hubs } from "../lineage/Hubs";
import { DatasetLink } from "../parts/AssetLink";
import { Loaded } from "../parts/Loaded";
import { ListSection, Row } from "../parts/Section";
import { useTitle } from "../parts/useTitle";
import { choosing, to } from "../routes";
import { count, formatNumber } from "../text/numbers";
import { IncidentList, isUnattended } from "./IncidentList";
import { RecentChanges } from "./RecentChanges";

export default function Home() {
  useTitle("Home");
  const acknowledged = useIncidents("acknowledged").data;
  return (
    <Loaded query={useIncidents("open")} what="the incidents">
      {(open) => {
        const worst = open.find(isUnattended) ?? open[0] ?? acknowledged?.[0];
        return (
          <>
            <IncidentList />
            {worst ? <Worst incident={worst} /> : <AllClear />}
            <RecentChanges>{worst && <MostUsed />}</RecentChanges>
          </>
        );
      }}
    </Loaded>
  );
}

function Worst({ incident: { id, root_cause } }: { incident: Incident }) {
  return (
    <div className="stage">
      <header className="toolbar">
        <h2 className="title">
          <span className="one-line">What {subjectName(root_cause)} puts at risk</span>
        </h2>
        <a className="button" href={to.incident(id)}>
          Open the incident
        </a>
      </header>
      <Loaded query={useIncident(id)} what="the incident">
        {(details) => (
          <IncidentDiagram details={details} choose={(what) => to.incident(id, choosing(what))} />
        )}
      </Loaded>
    </div>
  );
}

function MostUsed() {
  return (
    <ListSection title="Most used datasets" items={useOverview().data?.hubs ?? []}>
      {({ dataset, readers }) => (
        <Row aside={`feeds ${formatNumber(readers)}`}>
          <DatasetLink dataset={dataset} href={to.lineage(dataset.id)} />
        </Row>
      )}
    </ListSection>
  );
}

function AllClear() {
  return (
    <div className="sheet">
      <h2 className="all-clear with-icon">
        <CircleCheck />
        No open incidents
      </h2>
      <Loaded query={useOverview()} what="the overview">
        {({ jobs, datasets, hubs }) => (
          <>
            <p className="muted">
              Watching {count(jobs, "job")} and {count(datasets, "dataset")}. When a job strays from
              its own history, it will appear here.
            </p>
            <Hubs hubs={hubs} />
          </>
        )}
      </Loaded>
    </div>
  );
}
