import { useDataset } from "../api/queries";
import type { DatasetDetails as Details } from "../api/schema";
import { Loaded } from "../parts/Loaded";
import { ListSection, Row, Section } from "../parts/Section";
import { Time } from "../parts/Time";
import { count, formatNumber } from "../text/numbers";
import { Columns, columnsAt } from "./Columns";
import { Heading } from "./Heading";
import { Neighbours } from "./Neighbours";
import { SchemaHistory } from "./SchemaHistory";

export function DatasetDetails({ id, at }: { id: string; at?: string }) {
  return (
    <Loaded query={useDataset(id)} what="the dataset">
      {(details) => <Facts details={details} at={at} />}
    </Loaded>
  );
}

function Facts({ details, at }: { details: Details; at?: string }) {
  const { dataset, description, rows, checks, usage } = details;
  return (
    <>
      <Heading id={dataset.id} kind={dataset.kind} asset={dataset} description={description} />
      {dataset.dropped && <Section title="State">Dropped</Section>}
      {rows !== null && <Section title="Rows">{formatNumber(rows)}</Section>}
      <Columns id={dataset.id} columns={columnsAt(details, at)} />
      <Neighbours id={dataset.id} at={at} />
      <ListSection title="Checks" items={checks}>
        {({ name, column, passed }) => (
          <Row aside={passed ? "Passed" : <strong className="error">Failed</strong>}>
            {column ? `${name} on ${column}` : name}
          </Row>
        )}
      </ListSection>
      <ListSection title="Readers" items={usage}>
        {({ user, reads, last_read }) => (
          <>
            <Row aside={count(reads, "read")}>{user}</Row>
            <p className="footnote">
              Last <Time iso={last_read} />
            </p>
          </>
        )}
      </ListSection>
      <ListSection title="Also known as" items={dataset.aliases}>
        {({ namespace, name }) => <Row aside={namespace}>{name}</Row>}
      </ListSection>
      <SchemaHistory versions={details.schema_history} />
    </>
  );
}
