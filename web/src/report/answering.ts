import type { JobDetails, Lineage, Match, MatchList, Overview, RunHistory } from "../api/schema";
import { neighbourhoodIn } from "./exploring";
import { type Report, report } from "./report";

const { lineage, answers } = report as Report;
const MAX_HUBS = 20;

/** Stands in for the server: with what it said, or else from the report's lineage. */
export function answerFromReport(request: Request): Response {
  const { pathname, search, searchParams } = new URL(request.url);
  // On Windows, a file's address keeps its drive in front of every path.
  const path = pathname.slice(pathname.indexOf("/api/"));
  const answer = answers[path + search] ?? workOut(path.split("/").slice(3), searchParams);
  if (answer) return Response.json(answer);
  return Response.json({ error: "This report does not hold that." }, { status: 404 });
}

function workOut([route, from, to]: string[], params: URLSearchParams): unknown {
  if (route === "overview") return overview();
  if (route === "search") return search(params.get("q") ?? "", Number(params.get("limit")));
  if (route === "neighbourhood") return neighbourhoodIn(lineage, params);
  if (route === "edges") return edgesWhere((edge) => edge.from === from && edge.to === to);
  if (route === "jobs" && to === "runs") return unjudgedRuns(answers[`/api/v1/jobs/${from}`]);
  const id = params.get("name");
  if (route === "lineage") return edgesWhere((edge) => edge.from === id || edge.to === id);
}

/** Only the jobs in incidents have their bands recorded. */
function unjudgedRuns(details: unknown): RunHistory | undefined {
  const unjudged = { step: null, bands: [], similarity: null, parts: [], anomalies: [] };
  const recent = (details as JobDetails | undefined)?.recent_runs;
  return recent && { runs: recent.toReversed().map((run) => ({ ...run, ...unjudged })) };
}

function edgesWhere(test: (edge: { from: string; to: string }) => boolean): Lineage {
  const told = Object.values(answers).flatMap(
    (answer) => (answer as { lineage?: Lineage }).lineage ?? [],
  );
  const holder = [lineage, ...told].find(({ edges }) => edges.some(test)) ?? lineage;
  return { ...holder, edges: holder.edges.filter(test), columns: holder.columns?.filter(test) };
}

function overview(): Overview {
  const outOf = Map.groupBy(lineage.edges, (edge) => edge.from);
  const hubs = lineage.datasets
    .map((dataset) => ({ dataset, readers: new Set(outOf.get(dataset.id)?.map((e) => e.to)).size }))
    .sort((a, b) => b.readers - a.readers)
    .slice(0, MAX_HUBS);
  return { datasets: lineage.datasets.length, jobs: lineage.jobs.length, hubs };
}

function search(text: string, limit: number): MatchList {
  const words = text.toLowerCase().split(/\s+/);
  const matches = everything().filter(({ name, column }) =>
    words.every((word) => (column ?? name).toLowerCase().includes(word)),
  );
  return { matches: matches.slice(0, limit) };
}

function everything(): Match[] {
  const ends = (lineage.columns ?? []).flatMap((edge) => [
    { id: edge.from, column: edge.from_column },
    { id: edge.to, column: edge.to_column },
  ]);
  const endsOf = Map.groupBy(ends, ({ id }) => id);
  const shortestFirst = lineage.datasets.toSorted((a, b) => a.name.length - b.name.length);
  return [
    ...shortestFirst,
    ...lineage.jobs.map((job) => ({ ...job, kind: "job" })),
    ...shortestFirst.flatMap((dataset) =>
      [...new Set(endsOf.get(dataset.id)?.flatMap(({ column }) => column ?? []))].map((column) => ({
        ...dataset,
        kind: "column",
        column,
      })),
    ),
  ];
}
