import clsx from "clsx";
import type { Cell as CsvCell } from "../export/csv";
import { Exportable } from "../export/Exportable";
import { byName, shorten } from "../text/names";
import { formatNumber } from "../text/numbers";

/** With more columns than this, their names stand upright and cells lose their notes. */
const MAX_ROOMY = 7;
const MAX_SHOWN = 40;
const LONGEST_NAME = 32;
const DEEPEST_SHADE = 0.45;

export type Cell = {
  from: string;
  to: string;
  /** From 0 to 1. It only shades what `figure` says. */
  heat: number;
  figure: string;
  note: string;
  href: string;
  chosen?: boolean;
};

type Props = { name: string; cells: Cell[]; table: () => CsvCell[][] };

/** Sources down the side and targets along the top. */
export function Matrix({ name, cells, table }: Props) {
  const targets = [...new Set(cells.map(({ to }) => to))].sort(byName).slice(0, MAX_SHOWN);
  const bySource = Map.groupBy(
    cells.filter(({ to }) => targets.includes(to)),
    ({ from }) => from,
  );
  const rows = [...bySource].sort(([a], [b]) => byName(a, b)).slice(0, MAX_SHOWN);
  const shown = rows.flatMap(([, own]) => own).length;
  const isDense = targets.length > MAX_ROOMY;
  return (
    <>
      <Exportable name={name} table={table}>
        <table className={clsx("matrix", { dense: isDense })} aria-label={name}>
          <thead>
            <tr>
              <td className="muted">From ↓ to →</td>
              {targets.map((target) => (
                <th key={target} scope="col" title={target}>
                  <span
                    className={clsx({ upright: isDense })}
                    data-on-screen-only={isDense || undefined}
                  >
                    {shorten(target, LONGEST_NAME)}
                  </span>
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {rows.map(([source, own]) => (
              <tr key={source}>
                <th scope="row" title={source}>
                  {shorten(source, LONGEST_NAME)}
                </th>
                {targets.map((target) => (
                  <Square key={target} cell={own.find(({ to }) => to === target)} />
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </Exportable>
      {shown < cells.length && (
        <p className="muted" role="note">
          Too large to draw at once: {formatNumber(shown)} of {formatNumber(cells.length)} pairs are
          shown. The CSV file has them all.
        </p>
      )}
    </>
  );
}

function Square({ cell }: { cell?: Cell }) {
  if (!cell) return <td />;
  const { from, to, heat, figure, note, href, chosen } = cell;
  return (
    <td>
      <a href={href} title={`${from} → ${to}: ${figure}, ${note}`} aria-current={chosen}>
        <span className="shade" style={{ opacity: 0.08 + heat * (DEEPEST_SHADE - 0.08) }} />
        <span className="unseen">{`${from} → ${to}:`}</span>
        <strong>{figure}</strong>
        <small>{note}</small>
      </a>
    </td>
  );
}
