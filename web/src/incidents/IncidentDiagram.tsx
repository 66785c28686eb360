import type { IncidentDetails } from "../api/schema";
import { Diagram } from "../graph/Diagram";
import type { Line, Picture, Shape } from "../graph/picture";
import { type Choosing, cardOf } from "../graph/pictureOf";
import { type Choice, edgeId } from "../routes";
import { incidentGraph } from "./incidentGraph";
import { AFFECTED_PATH, FAULTY, Marks } from "./marks";
import { linksOf, type Step } from "./steps";

const MAX_NODES = 150;

/** Top to bottom, since names are wide: far more steps fit down a screen than across it. */
export function IncidentDiagram({ details, ...choosing }: { details: IncidentDetails } & Choosing) {
  const { incident } = details;
  const picture = pictureOfIncident(details, choosing);
  const onPath = picture.lines.flatMap(({ from, to, mark }) => (mark ? [from, to] : []));
  const faulty = picture.nodes.flatMap(({ id, mark }) => (mark === FAULTY ? id : []));
  const around = [...faulty.slice(0, 1), ...incident.path_ids, ...onPath];
  // Where much must be left out anyway, a wide fan would only push the path off the screen.
  const most =
    picture.nodes.length > MAX_NODES ? Math.min(2 * new Set(around).size, MAX_NODES) : MAX_NODES;
  // An incident that spreads is laid out again, so that its path stays straight.
  const key = `${incident.id} ${picture.nodes.length}`;
  return (
    <Diagram
      key={key}
      name={`incident ${incident.id}`}
      picture={picture}
      around={around}
      most={most}
    />
  );
}

function pictureOfIncident(details: IncidentDetails, choosing: Choosing): Picture {
  const graph = incidentGraph(details);
  const marks = new Marks([details.incident]);
  const cards = graph.datasets.map((dataset) => ({
    ...cardOf(dataset, choosing),
    mark: marks.ofDataset(dataset.id),
    emphasis: marks.pathHolds(dataset.id) ? AFFECTED_PATH : undefined,
  }));
  const steps = graph.steps.map((step): Shape => {
    const mark = marks.ofJob(step.job?.id);
    return {
      shape: mark === FAULTY ? "banner" : step.job ? "pill" : "dot",
      id: step.id,
      name: step.job?.name ?? "with no known job",
      href: choosing.choose(choiceOf(step)),
      chosen: choosing.chosen?.id === choiceOf(step).id,
      mark,
    };
  });
  const lines = linksOf(graph).map(
    (link): Line => ({
      id: link.id,
      from: link.from,
      to: link.to,
      name: `An edge of ${link.step.job?.name ?? "no known job"}`,
      href: choosing.choose(choiceOf(link.step)),
      evidence: link.evidence,
      mark: marks.pathFollows(link) ? AFFECTED_PATH : undefined,
    }),
  );
  return { flow: "down", nodes: [...cards, ...steps], lines };
}

function choiceOf({ job, inputs, outputs }: Step): Choice {
  if (job) return { sort: "job", id: job.id };
  return { sort: "edge", id: edgeId(inputs[0]?.dataset ?? "", outputs[0]?.dataset ?? "") };
}
