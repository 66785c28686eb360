import { useQueries } from "@tanstack/react-query";
import { useAddress } from "../address";
import { useIncidentsOf } from "../api/incidents";
import { datasetQuery, useNeighbourhood } from "../api/queries";
import type { Neighbourhood } from "../api/schema";
import { columnsAt } from "../details/Columns";
import { Diagram } from "../graph/Diagram";
import { Marks } from "../incidents/marks";
import { Loaded } from "../parts/Loaded";
import { useChoice, useChoosing } from "../routes";
import { withColumns } from "./columns";
import { folded } from "./folding";
import { markedPicture } from "./marking";
import { Notes } from "./Notes";
import { SidePane } from "./SidePane";
import { endOf, questionOf, type State, stateOf } from "./state";
import { Toolbar } from "./Toolbar";

/** Groups are joined to many others, so far fewer of them can be read at once. */
const MAX_NODES = { open: 400, folded: 40 };

/** The lineage around a dataset or job, or all of it. */
export function Explorer({ id }: { id?: string }) {
  const state = stateOf(useAddress().params);
  const { fold, trace, since } = state;
  // These three must change in the drawing only when their answer has come.
  const query = useNeighbourhood(questionOf(id, state), { fold, trace, since });
  const { datasets = [], jobs = [] } = query.data?.lineage ?? {};
  const subject = [...datasets, ...jobs].find((asset) => asset.id === id);
  const name = id ? (subject?.name ?? "Lineage") : "Everything";
  return (
    <div className="stage">
      <Toolbar name={name} subject={subject} state={state} isBusy={query.isPlaceholderData} />
      <div className="beside">
        <Loaded query={query} what="the lineage">
          {(answer) => (
            <Drawing name={name} answer={answer} state={{ ...state, ...answer.subject }} />
          )}
        </Loaded>
      </div>
    </div>
  );
}

function Drawing({ name, answer, state }: { name: string; answer: Neighbourhood; state: State }) {
  const address = useAddress();
  const choosing = { chosen: useChoice(), choose: useChoosing() };
  const incidents = useIncidentsOf("open", "acknowledged");
  const marks = new Marks(state.at || state.since ? [] : incidents);
  const schemas = useQueries({ queries: state.open.map(datasetQuery) });
  const columnsOf = (id: string) => {
    const schema = schemas[state.open.indexOf(id)];
    return schema?.data ? columnsAt(schema.data, endOf(state.at)) : schema?.error ? [] : undefined;
  };

  const scene = { answer, state, address, choosing };
  const whole = withColumns(markedPicture(scene, marks), scene, columnsOf);
  const { picture, bundles, unfolded } = folded(whole, scene);
  const pinned = unfolded.slice(0, MAX_NODES.folded);
  return (
    <>
      <div className="stage">
        <Diagram
          key={state.fold}
          name={`lineage ${name}`}
          picture={picture}
          around={answer.lineage.focus ?? []}
          pinned={pinned}
          most={MAX_NODES[state.fold ? "folded" : "open"]}
          notes={<Notes scene={scene} />}
        />
      </div>
      <SidePane scene={scene} bundles={bundles} marks={marks} />
    </>
  );
}
