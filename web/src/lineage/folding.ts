import type { Dataset } from "../api/schema";
import { strongest } from "../graph/evidence";
import type { Card, Line, Mark, Picture } from "../graph/picture";
import { edgeId } from "../routes";
import { splitName } from "../text/names";
import { count, formatNumber } from "../text/numbers";
import type { Scene } from "./scene";
import type { Fold } from "./state";

/** Begins the id of a group, and is in no dataset's. */
export const GROUP = "group";
const WORST_FIRST = ["fault", "anomaly", "risk", "good"];

/** Groups become single cards. `bundles` holds the lines that each of their lines stands for. */
export function folded(picture: Picture, { answer, state, address, choosing }: Scene) {
  const { fold, unfold } = state;
  const bundles = new Map<string, Line[]>();
  if (!fold) return { picture, bundles, unfolded: [] };

  const datasets = new Map(answer.lineage.datasets.map((dataset) => [dataset.id, dataset]));
  const nameOf = (id: string) =>
    groupOf(datasets.get(id) as Dataset, fold, answer.surroundings[id]?.pipeline);
  const unfolded = [...datasets.keys()].filter((id) => unfold.includes(nameOf(id) ?? ""));
  const groups = Map.groupBy(picture.nodes as Card[], ({ id, emphasis, rows }) => {
    const name = nameOf(id);
    return !name || emphasis || rows || unfold.includes(name) ? undefined : name;
  });
  const standIn = new Map<string, Card>();
  for (const [name, members] of groups) {
    const href = address.changed({ unfold: [...unfold, name ?? ""] });
    const group = name && members.length > 1 ? groupCard(name, fold, members, href) : undefined;
    for (const member of members) standIn.set(member.id, group ?? member);
  }

  const endsOf = (line: Line) => [standIn.get(line.from), standIn.get(line.to)] as [Card, Card];
  const between = Map.groupBy(picture.lines, (line) => {
    const [from, to] = endsOf(line);
    return from.isGroup || to.isGroup ? edgeId(from.id, to.id) : undefined;
  });
  const lines = [...between].flatMap(([id, bundle]): Line[] => {
    const [from, to] = endsOf(bundle[0] as Line);
    if (!id) return bundle;
    if (from === to) return [];
    bundles.set(id, bundle);
    const line = {
      id,
      from: from.id,
      to: to.id,
      name: `${from.name} → ${to.name}, ${count(bundle.length, "edge")}`,
      href: choosing.choose({ sort: "edge", id }),
      chosen: choosing.chosen?.id === id || bundle.some(({ chosen }) => chosen),
      evidence: strongest(bundle),
      mark: worst(bundle),
      faded: bundle.every(({ faded }) => faded),
      caption: bundle.length > 1 ? formatNumber(bundle.length) : bundle[0]?.caption,
    };
    return [line];
  });
  return {
    picture: { ...picture, nodes: [...new Set(standIn.values())], lines },
    bundles,
    unfolded,
  };
}

function groupOf(dataset: Dataset, fold: Fold, pipeline?: string | null): string | undefined {
  if (fold === "pipeline") return pipeline ?? undefined;
  const { holder } = splitName(dataset);
  if (fold === "schema") return holder || dataset.namespace;
  const parts = dataset.kind === "table" && !holder.includes("/") ? holder.split(".") : [];
  return parts.length > 1 ? parts[0] : dataset.namespace;
}

function groupCard(name: string, fold: Fold, members: Card[], href: string): Card {
  const cut = fold === "schema" && !name.includes("/") ? name.lastIndexOf(".") : -1;
  const size = count(members.length, "dataset");
  return {
    shape: "card",
    id: `${GROUP}${members[0]?.id}`,
    name,
    kind: fold,
    title: name.slice(cut + 1),
    subtitle: cut > 0 ? `${size} in ${name.slice(0, cut)}` : size,
    isGroup: true,
    href,
    mark: worst(members),
    faded: members.every(({ faded }) => faded),
  };
}

function worst(parts: { mark?: Mark }[]): Mark | undefined {
  const marks = parts.flatMap(({ mark }) => mark ?? []);
  return WORST_FIRST.flatMap((tone) => marks.find((mark) => mark.tone === tone) ?? [])[0];
}
