import type { ColumnEdge, Lineage, Neighbourhood } from "../api/schema";

const WAYS = { upstream: ["to", "from"], downstream: ["from", "to"] } as const;
type Way = keyof typeof WAYS;

/** What the neighbourhood route would say if this lineage were all there is. */
export function neighbourhoodIn(
  lineage: Lineage,
  params: URLSearchParams,
): Neighbourhood | undefined {
  const [name, without] = [params.get("name"), params.getAll("without")];
  const [fan, limit] = [Number(params.get("fan")), Number(params.get("limit"))];
  const kept = lineage.datasets.filter(({ id, kind }) => id === name || !without.includes(kind));
  const place = new Map(kept.map(({ id }, index) => [id, index]));
  const edges = lineage.edges.filter(
    (e) => e.current && !without.includes(e.evidence) && place.has(e.from) && place.has(e.to),
  );
  const at = { to: Map.groupBy(edges, (e) => e.to), from: Map.groupBy(edges, (e) => e.from) };

  const own = edges.filter((edge) => edge.job_id === name);
  const start = name && place.has(name) ? [name] : own.flatMap((edge) => [edge.to, edge.from]);
  if (name && start.length === 0) return undefined;
  const shown = new Set(name ? start.slice(0, 2 * fan) : [...place.keys()].slice(0, limit));
  const beyond = (ids: string[], way: Way) => {
    const [near, far] = WAYS[way];
    const inOrder = (id: string) =>
      (at[near].get(id) ?? [])
        .map((edge) => edge[far])
        .sort((a, b) => (place.get(a) ?? 0) - (place.get(b) ?? 0));
    return [...new Set(ids.flatMap(inOrder))].filter((id) => !shown.has(id));
  };
  const show = (ids: string[]) => ids.filter((id) => shown.add(id));

  const frontiers = { upstream: [...shown], downstream: [...shown] };
  for (let hops = Number(params.get("depth") ?? limit); hops > 0; hops--) {
    for (const way of ["upstream", "downstream"] as const) {
      const room = Math.max(Math.min(fan, limit - shown.size), 0);
      frontiers[way] = show(beyond(frontiers[way], way).slice(0, room));
    }
  }
  for (const [way = "", id = ""] of params.getAll("expand").map((step) => step.split(":"))) {
    if (way in WAYS) show([id, ...beyond([id], way as Way).slice(0, fan)]);
  }
  const [, traced = "", column = ""] = /^([^:]*):(.*)/s.exec(params.get("trace") ?? "") ?? [];
  const links = (lineage.columns ?? []).filter(
    (link) => link.current && link.role !== "unused" && place.has(link.from) && place.has(link.to),
  );
  const trace = traced ? follow(links, traced, column) : [];
  show([traced, ...trace.slice(0, limit).flatMap((link) => [link.from, link.to])]);

  const pipelines = new Map(lineage.jobs.map((job) => [job.id, job.parent?.name]));
  const datasets = kept.filter(({ id }) => shown.has(id));
  const surroundingsOf = (id: string) => ({
    upstream: beyond([id], "upstream").length,
    downstream: beyond([id], "downstream").length,
    pipeline: pipelines.get(at.to.get(id)?.[0]?.job_id ?? "") ?? null,
  });
  return {
    lineage: {
      datasets,
      jobs: lineage.jobs,
      edges: edges.filter((edge) => shown.has(edge.from) && shown.has(edge.to)),
      columns: trace.slice(0, limit),
      focus: start.slice(0, 1),
      gaps: lineage.gaps,
      focus_job: own[0]?.job_id,
    },
    surroundings: Object.fromEntries(datasets.map(({ id }) => [id, surroundingsOf(id)])),
    changes: [],
    trace_is_cut: trace.length > limit,
  };
}

function follow(links: ColumnEdge[], id: string, column: string): ColumnEdge[] {
  const end = (link: ColumnEdge, side: "from" | "to") =>
    `${link[side]} ${link[`${side}_column`]?.toLowerCase() ?? ""}`;
  const found = new Set<ColumnEdge>();
  for (const [near, far] of Object.values(WAYS)) {
    const at = Map.groupBy(links, (link) => end(link, near));
    // A set's iterator also visits what is added meanwhile, which makes this breadth first.
    const reached = new Set([`${id} ${column.toLowerCase()}`]);
    for (const place of reached) {
      for (const link of at.get(place) ?? []) {
        found.add(link);
        reached.add(end(link, far));
      }
    }
  }
  return [...found];
}
