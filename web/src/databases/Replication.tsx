import { useAddress } from "../address";
import type { ColumnReplication, Flow, TableReplication } from "../api/schema";
import { DataTable } from "../parts/DataTable";
import { Section } from "../parts/Section";
import { count, formatNumber, formatPart } from "../text/numbers";
import { FlowTable } from "./FlowList";
import { listField, shareField, sizeField, tableField } from "./fields";
import { type Cell, Matrix } from "./Matrix";
import { Trail, useScope } from "./scope";
import { standingsOf } from "./standing";
import { filledBy, flowKey, isAccepted, type Survey } from "./survey";
import { formatSize, withoutDatabase } from "./wording";

export function Replication({ survey }: { survey: Survey }) {
  const { name } = useScope();
  return (
    <div className="sheet">
      {name ? <OfTables name={name} survey={survey} /> : <OfDatabases survey={survey} />}
    </div>
  );
}

function OfDatabases({ survey }: { survey: Survey }) {
  const { linkTo } = useScope();
  const { findings, redundancy } = survey;
  const copiesFrom = Map.groupBy(redundancy.databases, ({ from }) => from);
  const pairs = findings.database_flows.map(({ from, to, flows }) => {
    const copies = copiesFrom.get(from)?.find((one) => one.to === to);
    return { from, to, flows, share: copies?.share ?? 0, bytes: copies?.redundant_bytes ?? 0 };
  });
  const cells = pairs.map(({ from, to, flows, share, bytes }) => ({
    from,
    to,
    heat: share,
    figure: formatPart(share),
    note: `${formatSize(bytes)} in ${count(flows, "flow")}`,
    href: linkTo({ from, to }),
  }));
  const table = () => [
    ["from", "to", "flows", "redundant_bytes", "share"],
    ...pairs.map(({ from, to, flows, bytes, share }) => [from, to, flows, bytes, share]),
  ];
  return (
    <>
      <h2>{headline(redundancy)}</h2>
      {cells.length > 0 && (
        <>
          <p className="muted">
            A cell is the share of the database above it that is copied from the one beside it.
            Choose one to see its tables.
          </p>
          <Matrix name="replication between databases" cells={cells} table={table} />
        </>
      )}
      <Degrees survey={survey} />
    </>
  );
}

function headline({ redundant_bytes: repeated, total_bytes: all }: Survey["redundancy"]): string {
  if (repeated === 0) return `None of the ${formatSize(all)} repeats another table`;
  return `${formatSize(repeated)} of ${formatSize(all)} (${formatPart(repeated / all)}) repeats other tables`;
}

function Degrees({ survey }: { survey: Survey }) {
  const { tables, columns } = survey.redundancy;
  if (tables.length === 0) return null;
  return (
    <>
      <Section title="Tables">
        <DataTable<TableReplication>
          name="replicated tables"
          rows={tables.toSorted((a, b) => b.redundant_bytes - a.redundant_bytes)}
          fields={[
            tableField("Table", survey, ({ table }) => table),
            { name: "Times held", value: ({ degree }) => degree, numeric: true },
            shareField("Copied", ({ copied }) => copied),
            shareField("Copied or computed", ({ derivable }) => derivable),
            sizeField("Repeated", ({ redundant_bytes }) => redundant_bytes),
          ]}
        />
      </Section>
      <Section title="Columns">
        <DataTable<ColumnReplication>
          name="replicated columns"
          rows={columns}
          fields={[
            { name: "Original", value: ({ column }) => column },
            listField("Also in", ({ copies }) => copies),
            { name: "Times held", value: ({ degree }) => degree, numeric: true },
          ]}
        />
      </Section>
    </>
  );
}

function OfTables({ name, survey }: { name: string; survey: Survey }) {
  const { params, changed } = useAddress();
  const flows = survey.findings.flows.filter(useScope().holds);
  const widths = new Map(survey.findings.scanned.map((one) => [one.table, one.columns.length]));
  const format = params.has("database") ? (table: string) => table : withoutDatabase;
  const cellOf = (flow: Flow): Cell => {
    const [filled, width = filled] = [filledBy(flow).size, widths.get(flow.to)];
    const standing = standingsOf(flow, survey).find(({ sign }) => sign);
    return {
      from: format(flow.from),
      to: format(flow.to),
      heat: filled / Math.max(width, 1),
      figure: `${formatNumber(filled)}${standing ? ` ${standing.sign}` : ""}`,
      note: standing?.word ?? `of ${count(width, "column")}`,
      href: changed({ chosen: flowKey(flow) }),
      chosen: params.get("chosen") === flowKey(flow),
    };
  };
  const accepted = flows.filter(isAccepted);
  const table = () => [
    ["from", "from_column", "to", "to_column", "role", "expression", "match", "directed"],
    ...accepted.flatMap(({ from, to, columns, directed }) =>
      columns.map(({ from_column, to_column, role, expression, match }) => [
        ...[from, from_column, to, to_column],
        ...[role, expression, match, String(directed)],
      ]),
    ),
  ];
  return (
    <>
      <Trail />
      <p className="muted">
        A cell counts the columns of the table above it that come from the one beside it. Choose one
        to see how.
      </p>
      {accepted.length > 0 && (
        <Matrix name={`replication ${name}`} cells={accepted.map(cellOf)} table={table} />
      )}
      <Section title="Flows">
        <FlowTable flows={flows} survey={survey} wide />
      </Section>
    </>
  );
}
