import { useAddress } from "../address";
import { isSilenced, useIncidents, useIncidentsOf } from "../api/incidents";
import type { Incident } from "../api/schema";
import { IncidentCard } from "../incidents/IncidentCard";
import { Loaded } from "../parts/Loaded";
import { Tabs } from "../parts/Tabs";
import { report } from "../report/report";
import { inWords } from "../text/names";

export const isUnattended = (incident: Incident) =>
  incident.status === "open" && !isSilenced(incident);

const STANDING = {
  open: isUnattended,
  acknowledged: ({ status }: Incident) => status === "acknowledged",
  silenced: isSilenced,
};
/** The server lists no more. */
const MAX_LISTED = 100;

export function IncidentList() {
  const { params, changed } = useAddress();
  const standing = useIncidentsOf("open", "acknowledged");
  const lists = new Map(
    Object.entries(STANDING).map(([name, test]) => [name, standing.filter(test)]),
  );
  const names = [...lists.keys(), ...(report ? [] : ["resolved"])];
  const shown = names.find((name) => name === params.get("show")) ?? "open";
  const tabs = names.map((name) => ({
    name: inWords(name),
    href: changed({ show: name === "open" ? undefined : name }),
    current: name === shown,
    count: lists.get(name)?.length,
  }));
  const incidents = lists.get(shown);
  const query = useIncidents(shown === "open" || shown === "resolved" ? shown : "acknowledged");
  return (
    <section className="side incident-list" aria-label="Incidents">
      <header>
        <h2>Incidents</h2>
        <span className="muted">{incidents ? "Gravest first" : "Latest first"}, by root cause</span>
      </header>
      <Tabs label="Incidents" tabs={tabs} />
      <Loaded query={query} what="the incidents">
        {(answer) => <Cards incidents={incidents ?? answer} sort={shown} />}
      </Loaded>
    </section>
  );
}

function Cards({ incidents, sort }: { incidents: Incident[]; sort: string }) {
  if (incidents.length === 0) return <p className="nothing">No incident is {sort}.</p>;
  return (
    <>
      {incidents.map((incident) => (
        <IncidentCard key={incident.id} incident={incident} />
      ))}
      {incidents.length >= MAX_LISTED && (
        <p className="nothing">
          There may be more: <code>downriver incidents --limit</code> lists them.
        </p>
      )}
    </>
  );
}
