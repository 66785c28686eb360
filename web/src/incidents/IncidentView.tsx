import "./incident.css";
import { ChartLine } from "lucide-react";
import { useParams } from "wouter";
import { useAddress } from "../address";
import { useIncident } from "../api/incidents";
import type { IncidentDetails } from "../api/schema";
import { DetailsPane } from "../details/DetailsPane";
import { Loaded } from "../parts/Loaded";
import { Panels } from "../parts/Panels";
import { Tabs } from "../parts/Tabs";
import { useTitle } from "../parts/useTitle";
import { to, useChoice, useChoosing } from "../routes";
import { Evidence, useChosenAnomaly } from "./Evidence";
import { IncidentDiagram } from "./IncidentDiagram";
import { IncidentHeader } from "./IncidentHeader";
import { Anomalies, AtRisk, Causes } from "./Lists";
import { Marks } from "./marks";
import { subjectName } from "./wording";

export default function IncidentView() {
  const query = useIncident(useParams<{ id: string }>().id);
  const cause = query.data?.incident.root_cause;
  useTitle(cause ? `Incident in ${subjectName(cause)}` : "Incident");
  return (
    <Loaded query={query} what="the incident">
      {(details) => <Story details={details} />}
    </Loaded>
  );
}

function Story({ details }: { details: IncidentDetails }) {
  const { incident } = details;
  const choosing = { chosen: useChoice(), choose: useChoosing() };
  return (
    <div className="stage">
      <IncidentHeader incident={incident} />
      <div className="beside incident-story">
        <div className="stage">
          <IncidentDiagram details={details} {...choosing} />
        </div>
        <div className="findings">
          <Findings details={details} />
          <DetailsPane marks={new Marks([incident])} />
        </div>
      </div>
    </div>
  );
}

const PARTS = [
  { name: "Evidence", key: undefined, Part: Evidence },
  { name: "Causes", key: "causes", Part: Causes },
  { name: "At risk", key: "at_risk", Part: AtRisk },
  { name: "Anomalies", key: "anomalies", Part: Anomalies },
] as const;

function Findings({ details }: { details: IncidentDetails }) {
  const { incident } = details;
  const asked = useAddress().params.get("tab");
  const shown = PARTS.find(({ key }) => key === asked) ?? PARTS[0];
  const { id } = useParams<{ id: string }>();
  const jobId = useChosenAnomaly(incident).job_id;
  const tabs = PARTS.map(({ name, key }) => ({
    name,
    href: to.incident(id, { tab: key }),
    current: key === shown.key,
    count: key && incident[key].length,
  }));
  return (
    <div className="stage" inert={!!useChoice()}>
      <Tabs label="Incident" tabs={tabs}>
        {jobId && (
          <a className="link with-icon" href={to.job(jobId)}>
            <ChartLine />
            The job's runs
          </a>
        )}
      </Tabs>
      <Panels key={shown.name}>
        <shown.Part {...details} />
      </Panels>
    </div>
  );
}
