import type { Dataset, IncidentDetails } from "../api/schema";
import { type End, type Graph, toGraph } from "./steps";

/** A job that only reads, or only writes, has no edges. It still gets its step. */
export function incidentGraph({ incident, lineage }: IncidentDetails): Graph {
  const graph = toGraph(lineage);
  const { job, job_id: id } = incident.root_cause;
  if (!job || !id || graph.steps.some((step) => step.job?.id === id)) return graph;

  const downstream = new Set(incident.at_risk.map((dataset) => dataset.id));
  const madeLater = new Set(lineage.edges.map((edge) => edge.to));
  const isOutput = (dataset: Dataset) =>
    dataset.id === incident.path_ids[0] || !madeLater.has(dataset.id);
  const faulty = {
    id,
    job: { id, name: job.name },
    inputs: lineage.datasets.filter((dataset) => !downstream.has(dataset.id)).map(observed),
    outputs: incident.at_risk.filter(isOutput).map(observed),
  };
  return { ...graph, steps: [faulty, ...graph.steps] };
}

const observed = ({ id }: Dataset): End => ({ dataset: id, evidence: "observed" });
