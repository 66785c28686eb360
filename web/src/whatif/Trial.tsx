import { Columns3, ServerOff } from "lucide-react";
import type { ReactNode } from "react";
import { useAddress } from "../address";
import { useDataset } from "../api/queries";
import type { Change, DatasetDetails } from "../api/schema";
import { EdgeDetails } from "../details/EdgeDetails";
import { Pane } from "../details/Pane";
import { Marks } from "../incidents/marks";
import { Loaded } from "../parts/Loaded";
import { Notice } from "../parts/Notice";
import { useTitle } from "../parts/useTitle";
import { report } from "../report/report";
import { useChoice } from "../routes";
import { ChangeForm } from "./ChangeForm";
import { changeIn, formatChange, lacksColumn } from "./changes";
import { ImpactDiagram } from "./ImpactDiagram";
import { Invitation } from "./Invitation";
import { useForecast } from "./queries";
import { Ranking } from "./Ranking";
import { Sheet } from "./Sheet";
import { SqlEditor } from "./SqlEditor";

export function Trial({ tabs }: { tabs: ReactNode }) {
  const change = changeIn(useAddress().params);
  if (change && !report) return <Proposal key={change.dataset} change={change} tabs={tabs} />;
  return (
    <Sheet title="What if" tabs={tabs}>
      {report ? (
        <Notice icon={ServerOff} title="A report cannot try a change">
          <p>
            Each change is worked out from the store. Open the page with{" "}
            <code>downriver serve</code>, or run <code>downriver impact</code>.
          </p>
        </Notice>
      ) : (
        <Invitation />
      )}
    </Sheet>
  );
}

function Proposal({ change, tabs }: { change: Change; tabs: ReactNode }) {
  const query = useDataset(change.dataset);
  useTitle(query.data ? `What if ${formatChange(change, query.data.dataset.name)}` : "What if");
  return (
    <>
      <div className="toolbar">
        <ChangeForm change={change} details={query.data} />
        {tabs}
      </div>
      <Loaded query={query} what="the dataset">
        {(details) => <Answer change={change} details={details} />}
      </Loaded>
    </>
  );
}

function Answer({ change, details: { dataset } }: { change: Change; details: DatasetDetails }) {
  if (lacksColumn(change)) {
    return (
      <Notice icon={Columns3} title="Choose a column">
        <p>This kind of change happens to one column of {dataset.name}.</p>
      </Notice>
    );
  }
  return (
    <div className="beside">
      {change.kind === "logic" && <SqlEditor id={dataset.id} proposed={change.sql} />}
      <Prediction change={change} />
    </div>
  );
}

function Prediction({ change }: { change: Change }) {
  const query = useForecast(change);
  const chosen = useChoice();
  return (
    <Loaded query={query} what="the impact">
      {(forecast) => (
        <>
          <div className="stage" aria-busy={query.isPlaceholderData}>
            <ImpactDiagram forecast={forecast} />
          </div>
          {chosen?.sort === "edge" ? (
            <Pane>
              <EdgeDetails id={chosen.id} marks={new Marks([])} />
            </Pane>
          ) : (
            <Ranking forecast={forecast} isStale={query.isPlaceholderData} />
          )}
        </>
      )}
    </Loaded>
  );
}
