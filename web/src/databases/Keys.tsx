import type { ForeignKey, ScannedTable } from "../api/schema";
import { Listing } from "../parts/Listing";
import { formatShare } from "../text/numbers";
import { tableField } from "./fields";
import type { Survey } from "./survey";

export function Keys({ survey }: { survey: Survey }) {
  const { scanned, primary_keys, foreign_keys } = survey.findings;
  const keyOf = (table: string) => primary_keys[table]?.join(", ");
  return (
    <div className="sheet">
      <h2>How the tables fit together</h2>
      <Listing<ForeignKey>
        title="Foreign keys"
        about="Columns whose values are those of another table's key. The surest come first."
        none="No column was found to refer to a table's key."
        rows={foreign_keys.toSorted((a, b) => b.confidence - a.confidence)}
        fields={[
          tableField("Table", survey, ({ from }) => from),
          { name: "Columns", value: ({ from_columns }) => from_columns.join(", ") },
          tableField("Refers to", survey, ({ to }) => to),
          { name: "Its key", value: ({ to_columns }) => to_columns.join(", ") },
          {
            name: "Confidence",
            value: ({ declared, confidence }) => (declared ? "Declared" : confidence),
            show: ({ declared, confidence }) => (declared ? "Declared" : formatShare(confidence)),
            numeric: true,
          },
        ]}
      />
      <Listing<ScannedTable>
        title="Primary keys"
        about="The columns that tell a table's rows apart."
        none="No table was read."
        rows={scanned}
        fields={[
          tableField("Table", survey, ({ table }) => table),
          {
            name: "Key",
            value: ({ table }) => keyOf(table),
            show: ({ table }) => keyOf(table) || <span className="muted">None found</span>,
          },
          { name: "Rows", value: ({ rows }) => rows, numeric: true },
          { name: "Rows read", value: ({ rows_read }) => rows_read, numeric: true },
        ]}
      />
    </div>
  );
}
