import { go, useAddress } from "../address";
import { Diagram } from "../graph/Diagram";
import { Segments } from "../parts/Segments";
import { formatNumber } from "../text/numbers";
import { FlowList } from "./FlowList";
import { pictureOfDatabases, pictureOfTables } from "./pictures";
import { Trail, useScope } from "./scope";
import { STANDINGS } from "./standing";
import { flowKey, type Survey } from "./survey";

const MAX_DRAWN = 60;

export function Flows({ survey }: { survey: Survey }) {
  const { params, changed } = useAddress();
  const scope = useScope();
  const only = Object.keys(STANDINGS).find((key) => key === params.get("only"));
  const inScope = survey.findings.flows.filter(scope.holds);
  const having = (key = "") => inScope.filter((one) => STANDINGS[key]?.holds(one, survey) ?? true);
  const flows = having(only);
  const chosen = inScope.find((flow) => flowKey(flow) === params.get("chosen"));
  const isOpen = !!scope.name || params.has("tables") || survey.findings.databases.length === 1;
  const picture = isOpen
    ? pictureOfTables(flows, survey, chosen, (flow) => changed({ chosen: flowKey(flow) }))
    : pictureOfDatabases(flows, survey, chosen, scope.linkTo);
  const levels = [
    { name: "Databases", href: changed({ tables: undefined }), current: !isOpen },
    { name: "Tables", href: changed({ tables: "all" }), current: isOpen },
  ];
  return (
    <>
      <div className="stage">
        <div className="controls">
          <Trail />
          {!scope.name && survey.findings.databases.length > 1 && (
            <Segments label="Draw" options={levels} />
          )}
          {!isOpen && (
            <p className="one-line muted">Choose a database or a line to see its tables.</p>
          )}
          <select
            className="field"
            aria-label="Show only"
            value={only ?? ""}
            onChange={({ target }) => go(changed({ only: target.value || undefined }))}
          >
            <option value="">All flows ({formatNumber(inScope.length)})</option>
            {Object.entries(STANDINGS).map(([key, { word }]) => (
              <option key={key} value={key}>
                {word} ({formatNumber(having(key).length)})
              </option>
            ))}
          </select>
        </div>
        <Diagram
          key={`${isOpen} ${scope.name} ${only}`}
          name={`flows ${scope.name ?? "between databases"}`}
          picture={picture}
          pinned={isOpen && chosen ? [chosen.from_id, chosen.to_id] : undefined}
          around={picture.nodes.length > MAX_DRAWN && isOpen ? endsOf(flows) : undefined}
          most={MAX_DRAWN}
        />
      </div>
      <FlowList flows={flows} survey={survey} />
    </>
  );
}

/** So that what is drawn of too many tables is whole flows, and the first in the list. */
const endsOf = (flows: Survey["findings"]["flows"]) => [
  ...new Set(flows.flatMap(({ from_id, to_id }) => [from_id, to_id])),
];
