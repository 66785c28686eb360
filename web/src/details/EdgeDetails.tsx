import { MoveRight } from "lucide-react";
import type { ReactNode } from "react";
import { useEdge, useJob } from "../api/queries";
import type { ColumnEdge, Edge, Lineage } from "../api/schema";
import { MEANINGS } from "../graph/evidence";
import type { Marks } from "../incidents/marks";
import { DatasetLink, JobLink } from "../parts/AssetLink";
import { Badge } from "../parts/Badge";
import { Code } from "../parts/Code";
import { DataTable } from "../parts/DataTable";
import { Loaded } from "../parts/Loaded";
import { ListSection, Row, Section } from "../parts/Section";
import { formatDay } from "../parts/Time";
import { inWords } from "../text/names";
import { formatShare } from "../text/numbers";
import { useTracing } from "./Columns";
import { LatestSql, Profile } from "./JobDetails";

/** How one dataset is made from another: by which jobs, with what SQL, column by column. */
export function EdgeDetails({ id, marks, at }: { id: string; marks: Marks; at?: string }) {
  const [from = "", to = ""] = id.split("-");
  return (
    <Loaded query={useEdge(from, to, at)} what="the edge">
      {(lineage) => (
        <>
          <header>
            <h2 className="with-icon">
              <MoveRight />
              Transformation
            </h2>
            <End label="From" id={from} lineage={lineage} />
            <End label="To" id={to} lineage={lineage} />
          </header>
          {lineage.edges.length === 0 && <Section title="State">No edge joins them now.</Section>}
          {lineage.edges.map((edge) => (
            <Making key={edge.job_id} edge={edge} columns={lineage.columns ?? []} marks={marks} />
          ))}
        </>
      )}
    </Loaded>
  );
}

function End({ label, id, lineage }: { label: string; id: string; lineage: Lineage }) {
  const dataset = lineage.datasets.find((found) => found.id === id);
  return (
    <p className="end">
      <span className="muted">{label}</span>
      {dataset && <DatasetLink dataset={dataset} />}
    </p>
  );
}

type MakingProps = { edge: Edge; columns: ColumnEdge[]; marks: Marks };

function Making({ edge, columns, marks }: MakingProps) {
  const { job, job_id, evidence } = edge;
  const [first, last] = [formatDay(edge.first_seen), formatDay(edge.last_seen)];
  const links = columns.filter((link) => link.job_id === job_id);
  const mapping = <Mapping links={links} />;
  return (
    <>
      <Section title="Made by">
        {job && job_id ? <JobLink id={job_id} name={job.name} /> : <p>No known job</p>}
        <p className="evidence footnote">
          <Badge>{inWords(evidence)}</Badge> {MEANINGS[evidence]}
        </p>
        <p className="footnote">
          Seen {first === last ? `on ${first}` : `from ${first} to ${last}`}
        </p>
        {edge.confidence != null && <Row aside={formatShare(edge.confidence)}>Confidence</Row>}
        {edge.directed === false && <p>Nothing tells which of the two is the original.</p>}
      </Section>
      <ListSection title="Inferred expressions" items={links.filter((link) => link.expression)}>
        {({ to_column, expression, match }) => (
          <>
            <Row aside={match != null && `in ${formatShare(match)} of rows`}>{to_column}</Row>
            <Code sql>{expression ?? ""}</Code>
          </>
        )}
      </ListSection>
      {job_id ? (
        <JobsWork id={job_id} marks={marks}>
          {mapping}
        </JobsWork>
      ) : (
        mapping
      )}
    </>
  );
}

function JobsWork({ id, marks, children }: { id: string; marks: Marks; children: ReactNode }) {
  const query = useJob(id);
  return (
    <>
      <LatestSql sql={query.data?.details.sql ?? null} />
      {children}
      <Loaded query={query} what="the job">
        {(job) => <Profile {...job} marks={marks} />}
      </Loaded>
    </>
  );
}

function Mapping({ links }: { links: ColumnEdge[] }) {
  const trace = useTracing();
  if (links.length === 0) return null;
  return (
    <Section title="Columns">
      <DataTable
        name="column lineage"
        rows={links}
        fields={[
          {
            name: "From",
            value: (link) => link.from_column,
            show: (link) => <a href={trace(link.from, link.from_column)}>{link.from_column}</a>,
          },
          {
            name: "To",
            value: (link) => link.to_column,
            show: (link) =>
              link.to_column === null ? (
                <span className="muted whole">All rows</span>
              ) : (
                <a href={trace(link.to, link.to_column)}>{link.to_column}</a>
              ),
          },
          {
            name: "How",
            value: (link) => link.role,
            show: (link) => <span className="muted whole">{inWords(link.role)}</span>,
          },
        ]}
      />
    </Section>
  );
}
