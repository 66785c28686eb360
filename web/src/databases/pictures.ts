import type { Flow } from "../api/schema";
import type { Card, Line, Picture } from "../graph/picture";
import { edgeId, to } from "../routes";
import { count, formatNumber } from "../text/numbers";
import type { Scope } from "./scope";
import { standingsOf } from "./standing";
import { isAccepted, type Survey } from "./survey";
import { formatSize, withoutDatabase } from "./wording";

/** A line's number counts the flows between tables that it stands for. */
export function pictureOfDatabases(
  flows: Flow[],
  { findings: { databases } }: Survey,
  chosen: Flow | undefined,
  linkTo: (scope: Scope) => string,
): Picture {
  const ids = new Map(databases.map(({ name }, index) => [name, `database${index}`]));
  const idOf = (name: string) => ids.get(name) ?? "";
  const known = flows.filter((flow) => ids.has(flow.from_database) && ids.has(flow.to_database));
  const bundles = Map.groupBy(known.filter(isAccepted), (flow) =>
    edgeId(idOf(flow.from_database), idOf(flow.to_database)),
  );
  const nodes = databases.map(({ name, tables, bytes }): Card => {
    const within = bundles.get(edgeId(idOf(name), idOf(name)))?.length;
    const href = linkTo({ from: name, to: name });
    return {
      shape: "card",
      id: idOf(name),
      name,
      kind: "database",
      title: name,
      subtitle: `${count(tables, "table")}, ${formatSize(bytes)}`,
      href: linkTo({ database: name }),
      isGroup: true,
      rows: within ? [{ name: `${count(within, "flow")} within`, href }] : undefined,
    };
  });
  const lines = [...bundles].flatMap(([id, bundle]): Line | [] => {
    const [{ from_database: from, to_database: to }] = bundle as [Flow];
    if (from === to) return [];
    const isUndirected = bundle.every(({ directed }) => !directed);
    return {
      id,
      from: idOf(from),
      to: idOf(to),
      name: `${from} → ${to}, ${count(bundle.length, "flow")}`,
      href: linkTo({ from, to }),
      evidence: "inferred",
      caption: `${isUndirected ? "↔ " : ""}${formatNumber(bundle.length)}`,
      chosen: chosen && bundle.includes(chosen),
    };
  });
  return { flow: "right", nodes, lines };
}

export function pictureOfTables(
  flows: Flow[],
  survey: Survey,
  chosen: Flow | undefined,
  choose: (flow: Flow) => string,
): Picture {
  const cards = flows.flatMap((flow) => [
    cardOfTable(flow.from_id, flow.from, flow.from_database),
    cardOfTable(flow.to_id, flow.to, flow.to_database),
  ]);
  const lines = flows.map((flow): Line => {
    const standing = standingsOf(flow, survey).find(({ sign }) => sign);
    return {
      id: edgeId(flow.from_id, flow.to_id),
      from: flow.from_id,
      to: flow.to_id,
      name: `${flow.from} → ${flow.to}`,
      href: choose(flow),
      evidence: "inferred",
      job: flow.explained_by.join(", "),
      mark: standing && { ...standing, word: `${standing.sign} ${standing.word}` },
      caption: standing?.sign,
      chosen: flow === chosen,
    };
  });
  return {
    flow: "right",
    nodes: [...new Map(cards.map((card) => [card.id, card])).values()],
    lines,
  };
}

const cardOfTable = (id: string, name: string, database: string): Card => ({
  shape: "card",
  id,
  name,
  kind: "table",
  title: withoutDatabase(name),
  subtitle: database,
  href: to.lineage(id),
});
