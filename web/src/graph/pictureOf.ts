import type { Dataset, Edge, Lineage } from "../api/schema";
import { type Choice, edgeId } from "../routes";
import { inWords, splitName } from "../text/names";
import { formatShare } from "../text/numbers";
import { strongest } from "./evidence";
import type { Card, Line, Picture } from "./picture";

export type Choosing = { chosen?: Choice; choose: (choice: Choice) => string };

type Marking = {
  card?: (dataset: Dataset) => Partial<Card>;
  /** Is given the edges of every job that joins the same two datasets. */
  line?: (edges: [Edge, ...Edge[]]) => Partial<Line>;
};

/** A card for each dataset and a line between neighbours, with whatever the view adds to each. */
export function pictureOf(lineage: Lineage, choosing: Choosing, marking: Marking = {}): Picture {
  const names = new Map(lineage.datasets.map(({ id, name }) => [id, name]));
  const bundles = Map.groupBy(lineage.edges, (edge) => edgeId(edge.from, edge.to));
  const lines = [...bundles].map(([id, bundle]): Line => {
    const edges = bundle as [Edge, ...Edge[]];
    const [{ from, to, confidence }] = edges;
    return {
      id,
      from,
      to,
      name: `${names.get(from)} → ${names.get(to)}`,
      href: choosing.choose({ sort: "edge", id }),
      chosen: choosing.chosen?.id === id,
      evidence: strongest(edges),
      job: edges.flatMap(({ job }) => job?.name ?? []).join(", "),
      caption: confidence == null ? undefined : formatShare(confidence),
      ...marking.line?.(edges),
    };
  });
  const nodes = lineage.datasets.map((dataset) => ({
    ...cardOf(dataset, choosing),
    ...marking.card?.(dataset),
  }));
  return { flow: "right", nodes, lines };
}

export function cardOf(dataset: Dataset, { chosen, choose }: Choosing): Card {
  const { id, name, kind, namespace, dropped } = dataset;
  const { holder, leaf } = splitName(dataset);
  return {
    shape: "card",
    id,
    name,
    kind,
    title: leaf,
    subtitle: holder || (kind === "table" ? namespace : inWords(kind)),
    struck: dropped,
    href: choose({ sort: "dataset", id }),
    chosen: chosen?.id === id,
  };
}
