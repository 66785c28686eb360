import { useAddress } from "../address";
import type { Flow } from "../api/schema";
import { DataTable, type Field } from "../parts/DataTable";
import { count, formatNumber } from "../text/numbers";
import { shareField } from "./fields";
import { Standings, standingsOf } from "./standing";
import { filledBy, flowKey, type Survey } from "./survey";
import { formatFlow } from "./wording";

export function FlowList({ flows, survey }: { flows: Flow[]; survey: Survey }) {
  const unexplained = flows.filter((flow) => flow.unexplained).length;
  return (
    <aside className="side flow-list" aria-label="Flows">
      <h2>{count(flows.length, "flow")} between tables</h2>
      {unexplained > 0 && (
        <p className="muted">
          No known job explains {unexplained === flows.length ? "any" : formatNumber(unexplained)}{" "}
          of them. Choose one to confirm or reject it.
        </p>
      )}
      {flows.length > 0 && <FlowTable flows={flows} survey={survey} />}
    </aside>
  );
}

type Props = { flows: Flow[]; survey: Survey; wide?: boolean };

export function FlowTable({ flows, survey, wide }: Props) {
  const { changed } = useAddress();
  const particulars: Field<Flow>[] = [
    { name: "Columns", value: (flow) => filledBy(flow).size, numeric: true },
    shareField("Match", ({ match }) => match),
  ];
  return (
    <DataTable
      name="flows"
      rows={flows}
      first={20}
      fields={[
        {
          name: "Flow",
          value: formatFlow,
          show: (flow) => (
            <a className="flow" href={changed({ chosen: flowKey(flow) })} title={formatFlow(flow)}>
              <span className="one-line muted">{flow.from}</span>{" "}
              <span className="one-line">
                {flow.directed ? "→" : "↔"} <strong>{flow.to}</strong>
              </span>
            </a>
          ),
        },
        {
          name: "Standing",
          value: (flow) =>
            [...standingsOf(flow, survey).map(({ word }) => word), ...flow.explained_by].join(", "),
          show: (flow) => (
            <span className="standings">
              <Standings flow={flow} survey={survey} />
              {flow.explained_by.length > 0 && <span className="muted">Explained</span>}
            </span>
          ),
        },
        ...(wide ? [...particulars, shareField<Flow>("Confidence", (one) => one.confidence)] : []),
      ]}
    />
  );
}
