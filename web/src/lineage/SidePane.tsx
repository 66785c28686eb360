import type { GraphChange } from "../api/schema";
import { ChangeList } from "../changes/ChangeList";
import { DetailsPane } from "../details/DetailsPane";
import { Pane } from "../details/Pane";
import type { Line } from "../graph/picture";
import type { Marks } from "../incidents/marks";
import { DataTable } from "../parts/DataTable";
import { formatDay } from "../parts/Time";
import { edgeId } from "../routes";
import { count } from "../text/numbers";
import { GROUP } from "./folding";
import type { Scene } from "./scene";
import { endOf } from "./state";

type Props = { scene: Scene; bundles: Map<string, Line[]>; marks: Marks };

/** What is chosen; or else, when two times are compared, what has changed. */
export function SidePane({ scene: { answer, state, choosing }, bundles, marks }: Props) {
  const { chosen, choose } = choosing;
  const bundle = bundles.get(chosen?.id ?? "");
  if (bundle) return <Bundle key={chosen?.id} lines={bundle} />;
  if (chosen?.id.includes(GROUP)) return null;

  const idOf = ({ source, dataset }: GraphChange) =>
    source ? edgeId(source.id, dataset?.id ?? "") : (dataset?.id ?? "");
  if (chosen || !state.since) {
    const isGone = answer.changes.some((c) => c.kind === "vanished_edge" && idOf(c) === chosen?.id);
    return <DetailsPane marks={marks} at={endOf(isGone ? state.since : state.at)} />;
  }
  return (
    <Pane>
      <h2>
        {count(answer.changes.length, "change")} since {formatDay(state.since)}
      </h2>
      <p className="muted">Among the datasets in this view.</p>
      <ChangeList
        changes={answer.changes}
        linkTo={(change) => choose({ sort: change.source ? "edge" : "dataset", id: idOf(change) })}
      />
    </Pane>
  );
}

function Bundle({ lines }: { lines: Line[] }) {
  return (
    <Pane>
      <h2>{count(lines.length, "folded edge")}</h2>
      <DataTable
        name="folded edges"
        rows={lines}
        first={20}
        fields={[
          {
            name: "Edge",
            value: ({ name }) => name,
            show: ({ name, href }) => <a href={href}>{name}</a>,
          },
        ]}
      />
    </Pane>
  );
}
