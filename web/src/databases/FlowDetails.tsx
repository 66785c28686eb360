import type { Flow } from "../api/schema";
import { Code } from "../parts/Code";
import { ListSection, Row, Section } from "../parts/Section";
import { to } from "../routes";
import { formatPart, formatShare } from "../text/numbers";
import { FlowColumns } from "./FlowColumns";
import { Review } from "./Review";
import { Standings } from "./standing";
import type { Survey } from "./survey";
import { asSentence, formatDrift } from "./wording";

export function FlowDetails({ flow, survey }: { flow: Flow; survey: Survey }) {
  const drift = survey.driftOf(flow);
  const clauses = [
    ...flow.joins.map((join) => `JOIN ON ${join}`),
    ...(flow.filter ? [`WHERE ${flow.filter}`] : []),
    ...(flow.group_by.length > 0 ? [`GROUP BY ${flow.group_by.join(", ")}`] : []),
  ];
  return (
    <>
      <header>
        <h2>Inferred flow</h2>
        <End label="From" id={flow.from_id} name={flow.from} />
        <End label="To" id={flow.to_id} name={flow.to} />
        <p className="badges">
          <Standings flow={flow} survey={survey} />
        </p>
      </header>
      <Review flow={flow} />
      <Section title="Evidence">
        <Row aside={formatShare(flow.confidence)}>Confidence</Row>
        <Row aside={formatPart(flow.coverage)}>Rows that line up with the source</Row>
        <p className="muted">Direction: {flow.direction}.</p>
      </Section>
      {drift && <Section title="Drift">{asSentence(formatDrift(drift))}</Section>}
      <ListSection title="Explained by" items={flow.explained_by}>
        {(job) => job}
      </ListSection>
      {clauses.length > 0 && (
        <Section title="Rows">
          {clauses.map((clause) => (
            <Code key={clause} sql>
              {clause}
            </Code>
          ))}
        </Section>
      )}
      <FlowColumns flow={flow} />
    </>
  );
}

function End({ label, id, name }: Record<"label" | "id" | "name", string>) {
  return (
    <p className="end">
      <span className="muted">{label}</span>
      <a className="link clamped" href={to.lineage(id)}>
        {name}
      </a>
    </p>
  );
}
