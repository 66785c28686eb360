import "./bottlenecks.css";
import { useQuery } from "@tanstack/react-query";
import { useParams } from "wouter";
import { useIncidentsOf } from "../api/incidents";
import { useBottlenecks } from "../api/profiles";
import { datasetQuery, useOverview } from "../api/queries";
import type { Match } from "../api/schema";
import { Loaded } from "../parts/Loaded";
import { Panels } from "../parts/Panels";
import { useTitle } from "../parts/useTitle";
import { report } from "../report/report";
import { to } from "../routes";
import { SearchBox } from "../search/Search";
import { shorten } from "../text/names";
import { Costliest, CriticalPath, FastestGrowing } from "./Costs";

export default function BottlenecksView() {
  const { id } = useParams<{ id?: string }>();
  const name = useQuery({ ...datasetQuery(id ?? ""), enabled: !!id }).data?.dataset.name;
  const title = name ? `Bottlenecks on the way to ${name}` : "Bottlenecks";
  useTitle(title);
  return (
    <div className="stage bottlenecks">
      <header className="masthead">
        <div className="title">
          <h2 className="one-line">{title}</h2>
        </div>
        {!report && <SearchBox prompt="On the way to a dataset…" linkTo={linkTo} />}
      </header>
      <Panels>
        {!report && <Suggestions id={id} />}
        <Loaded query={useBottlenecks(id)} what="the bottlenecks">
          {({ critical_path, costliest, fastest_growing }) => (
            <>
              <CriticalPath legs={critical_path} />
              <Costliest costs={costliest} />
              <FastestGrowing costs={fastest_growing} />
            </>
          )}
        </Loaded>
      </Panels>
    </div>
  );
}

const MAX_SUGGESTED = 6;

/** Where incidents end up, and then the datasets that are read most. */
function Suggestions({ id }: { id?: string }) {
  const ends = useIncidentsOf("open").flatMap(({ at_risk, path_ids }) =>
    at_risk.filter((asset) => asset.id === path_ids.at(-1)),
  );
  const hubs = useOverview().data?.hubs.map(({ dataset }) => dataset) ?? [];
  const names = new Map([...ends, ...hubs].map((dataset) => [dataset.id, dataset.name]));
  return (
    <nav className="destinations wide" aria-label="Suggested datasets">
      <a className="button" href={to.bottlenecks()} aria-current={!id}>
        All jobs
      </a>
      {names.size > 0 && <span className="muted">or on the way to</span>}
      {[...names].slice(0, MAX_SUGGESTED).map(([key, name]) => (
        <a
          key={key}
          className="button"
          href={to.bottlenecks(key)}
          title={name}
          aria-current={key === id}
        >
          {shorten(name, 30)}
        </a>
      ))}
    </nav>
  );
}

const linkTo = ({ id, kind }: Match) =>
  kind === "job" || kind === "column" ? undefined : to.bottlenecks(id);
