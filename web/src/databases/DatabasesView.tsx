import "./databases.css";
import { useParams } from "wouter";
import { link, useAddress } from "../address";
import { Pane } from "../details/Pane";
import { Loaded } from "../parts/Loaded";
import { Segments } from "../parts/Segments";
import { useTitle } from "../parts/useTitle";
import { count } from "../text/numbers";
import { Copies } from "./Copies";
import { FlowDetails } from "./FlowDetails";
import { Flows } from "./Flows";
import { Keys } from "./Keys";
import { NothingInferred } from "./NothingInferred";
import { useSurvey } from "./queries";
import { Replication } from "./Replication";
import { flowKey, type Survey } from "./survey";

const TABS = [
  { name: "Flows", path: "/databases", Component: Flows },
  { name: "Replication", path: "/databases/replication", Component: Replication },
  { name: "Copies", path: "/databases/copies", Component: Copies },
  { name: "Keys", path: "/databases/keys", Component: Keys },
] as const;

type Tab = (typeof TABS)[number];

export default function DatabasesView() {
  const { tab } = useParams();
  const shown = TABS.find(({ path }) => path === `/databases/${tab}`) ?? TABS[0];
  useTitle(`${shown.name} among databases`);
  return (
    <Loaded query={useSurvey()} what="what was inferred">
      {(survey) =>
        survey.findings.databases.length > 0 ? (
          <InferenceReport survey={survey} shown={shown} />
        ) : (
          <NothingInferred />
        )
      }
    </Loaded>
  );
}

function InferenceReport({ survey, shown }: { survey: Survey; shown: Tab }) {
  const { databases, scanned, flows } = survey.findings;
  const { sampled } = survey.redundancy;
  const key = useAddress().params.get("chosen");
  const chosen = flows.find((flow) => flowKey(flow) === key);
  const options = TABS.map(({ name, path }) => ({
    name,
    href: link(path),
    current: path === shown.path,
  }));
  return (
    <div className="stage databases">
      <div className="toolbar">
        <div className="title">
          <h2>Databases</h2>
          <p className="one-line muted">
            Worked out from the data in {count(scanned.length, "table")} of{" "}
            {count(databases.length, "database")}
            {sampled.length > 0 &&
              `. Counts are estimates from a sample of ${count(sampled.length, "table")}`}
          </p>
        </div>
        <Segments label="Databases" options={options} />
      </div>
      <div className="beside">
        <shown.Component survey={survey} />
        {chosen && (
          <Pane>
            <FlowDetails key={key} flow={chosen} survey={survey} />
          </Pane>
        )}
      </div>
    </div>
  );
}
