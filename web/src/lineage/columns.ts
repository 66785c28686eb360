import type { Column, ColumnEdge } from "../api/schema";
import type { Card, Line, Mark, Picture, Row } from "../graph/picture";
import { edgeId } from "../routes";
import { inWords } from "../text/names";
import { formatNumber } from "../text/numbers";
import type { Scene } from "./scene";
import { toggled } from "./state";

const MAX_ROWS = 14;
const TRACED: Mark = { tone: "accent", word: "Traced column" };

/** Lists the columns of the cards that are open, and joins those on the trace. */
export function withColumns(
  picture: Picture,
  { answer, state: { open, trace }, address }: Scene,
  columnsOf: (id: string) => Column[] | undefined,
): Picture {
  const links = answer.lineage.columns ?? [];
  const ends = links.flatMap((link) => [
    { id: link.from, column: link.from_column },
    { id: link.to, column: link.to_column },
  ]);
  const endsAt = Map.groupBy([...(trace ? [trace] : []), ...ends], ({ id }) => id);

  const rowsOf = (card: Card): Row[] | undefined => {
    const traced = endsAt.get(card.id)?.flatMap(({ column }) => column ?? []) ?? [];
    const known = columnsOf(card.id);
    if (!known && traced.length === 0) return undefined;
    const lit = new Set(traced.map((name) => name.toLowerCase()));
    const all = firstOfEachName([
      ...(known ?? []),
      ...traced.map((name) => ({ name, type: null })),
    ]);
    const rows = all.map(({ name, type }): Row => {
      const isStart = trace?.id === card.id && trace.column.toLowerCase() === name.toLowerCase();
      return {
        name,
        note: type?.toLowerCase().replace(/[(<].*/s, ""),
        lit: lit.has(name.toLowerCase()),
        href: address.changed({ trace: isStart ? undefined : `${card.id}:${name}` }),
      };
    });
    return fitted(rows, card);
  };

  const cards = (picture.nodes as Card[]).map((card) => ({
    ...card,
    rows: rowsOf(card),
    toggle: {
      href: address.changed({ open: toggled(open, card.id) }),
      isOpen: open.includes(card.id),
    },
    faded: trace && !endsAt.has(card.id),
  }));
  const rowsAt = new Map(cards.map(({ id, rows }) => [id, rows]));
  const rowOf = (id: string, column: string | null) =>
    rowsAt.get(id)?.find(({ name }) => name.toLowerCase() === column?.toLowerCase())?.name;
  const linksAlong = Map.groupBy(links, ({ from, to }) => edgeId(from, to));
  const lines = picture.lines.flatMap((line) => {
    const along = linksAlong.get(line.id);
    return along ? columnLines(line, along, rowOf) : { ...line, faded: !!trace };
  });
  return { ...picture, nodes: cards, lines };
}

/** Traced rows keep their places, and the last row leads to those that do not fit. */
function fitted(rows: Row[], { href }: Card): Row[] {
  if (rows.length === 0) return [{ name: "No columns are known", aside: true }];
  if (rows.length <= MAX_ROWS) return rows;
  const litFirst = rows.toSorted((a, b) => Number(b.lit) - Number(a.lit));
  const kept = new Set(litFirst.slice(0, MAX_ROWS - 1));
  const rest = { name: `${formatNumber(rows.length - kept.size)} more…`, href, aside: true };
  return [...rows.filter((row) => kept.has(row)), rest];
}

function firstOfEachName(columns: Column[]): Column[] {
  const byName = Map.groupBy(columns, ({ name }) => name.toLowerCase());
  return [...byName.values()].flatMap((namesakes) => namesakes.slice(0, 1));
}

/** One for each pair of rows. A column that only filters or joins leads to the card's head. */
function columnLines(
  line: Line,
  links: ColumnEdge[],
  rowOf: (id: string, column: string | null) => string | undefined,
): Line[] {
  const withRows = links.map((link) => ({
    link,
    fromRow: rowOf(link.from, link.from_column),
    toRow: rowOf(link.to, link.to_column),
  }));
  const pairs = Map.groupBy(withRows, ({ fromRow, toRow }) => JSON.stringify([fromRow, toRow]));
  return [...pairs.values()].flatMap((same, index) =>
    same.slice(0, 1).map(({ link, fromRow, toRow }) => ({
      ...line,
      id: `${line.id}-${index}`,
      name: `${line.name}: ${link.from_column} → ${link.to_column ?? "all rows"}`,
      fromRow,
      toRow,
      evidence: link.evidence,
      mark: TRACED,
      caption: link.to_column === null ? inWords(link.role).toLowerCase() : undefined,
    })),
  );
}
