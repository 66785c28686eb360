import "./data-table.css";
import { ArrowDown, ArrowUp, Download } from "lucide-react";
import { type ReactNode, useState } from "react";
import { type Cell, saveCsv } from "../export/csv";
import { byName } from "../text/names";
import { formatNumber } from "../text/numbers";

export type Field<T> = {
  name: string;
  /** What is sorted, filtered and exported. It is also shown, unless there is a `show`. */
  value: (row: T) => Cell;
  show?: (row: T) => ReactNode;
  numeric?: boolean;
};

type Props<T> = { name: string; rows: readonly T[]; fields: Field<T>[]; first?: number };

const MORE = 100;

/** Sorts, filters and exports any number of rows, and draws only the `first` until asked. */
export function DataTable<T>({ name, rows, fields, first = 12 }: Props<T>) {
  const [text, setText] = useState("");
  const [most, setMost] = useState(first);
  const [order, setOrder] = useState<{ by: string; sign: number }>();

  const words = text.toLowerCase().split(/\s+/);
  const cells = (row: T) => fields.map(({ value }) => value(row));
  const matching = rows.filter((row) => {
    const line = cells(row).join(" ").toLowerCase();
    return words.every((word) => line.includes(word));
  });
  const key = fields.find((field) => field.name === order?.by)?.value;
  if (order && key) matching.sort((a, b) => order.sign * compare(key(a), key(b)));
  const sortBy = (by: string) => setOrder({ by, sign: order?.by === by ? -order.sign : 1 });
  const save = () => saveCsv(name, [fields.map((field) => field.name), ...matching.map(cells)]);

  return (
    <div className="data-table">
      {rows.length > first && (
        <input
          className="field"
          type="search"
          aria-label={`Filter ${name}`}
          placeholder={`Filter ${formatNumber(rows.length)} rows`}
          value={text}
          onChange={(event) => setText(event.target.value)}
        />
      )}
      <table aria-label={name}>
        <thead>
          <tr>
            {fields.map((field) => {
              const sign = order?.by === field.name ? order.sign : 0;
              const sort = sign ? (sign > 0 ? "ascending" : "descending") : undefined;
              return (
                <th key={field.name} scope="col" aria-sort={sort} data-numeric={field.numeric}>
                  <button type="button" onClick={() => sortBy(field.name)}>
                    {field.name}
                    {sort && (sign > 0 ? <ArrowUp /> : <ArrowDown />)}
                  </button>
                </th>
              );
            })}
          </tr>
        </thead>
        <tbody>
          {matching.slice(0, most).map((row, index) => (
            // biome-ignore lint/suspicious/noArrayIndexKey: rows hold no state, and can repeat
            <tr key={index}>
              {fields.map((field) => (
                <td key={field.name} data-numeric={field.numeric}>
                  {field.show ? field.show(row) : format(field.value(row))}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      <div className="after">
        {matching.length === 0 && <span role="status">No rows.</span>}
        {matching.length > most && (
          <button type="button" className="link" onClick={() => setMost(most + MORE)}>
            Show more of the other {formatNumber(matching.length - most)}
          </button>
        )}
        <button type="button" className="save" aria-label={`Export ${name} as CSV`} onClick={save}>
          <Download />
          CSV
        </button>
      </div>
    </div>
  );
}

const format = (cell: Cell) => (typeof cell === "number" ? formatNumber(cell) : cell);

function compare(a: Cell, b: Cell): number {
  if (typeof a === "number" && typeof b === "number") return a - b;
  return byName(String(a ?? ""), String(b ?? ""));
}
