import "./changes.css";
import { Code, Cog, Columns3, Minus, Plus } from "lucide-react";
import type { GraphChange, GraphChangeKind } from "../api/schema";
import type { Mark } from "../graph/picture";
import { Badge } from "../parts/Badge";
import { formatDay } from "../parts/Time";

export const CHANGES: Record<GraphChangeKind, Mark> = {
  new_job: { tone: "accent", word: "New job", icon: Cog },
  new_edge: { tone: "good", word: "New edge", icon: Plus },
  vanished_edge: { tone: "fault", word: "Vanished edge", icon: Minus },
  schema: { tone: "anomaly", word: "Schema changed", icon: Columns3 },
  logic: { tone: "anomaly", word: "Logic changed", icon: Code },
};

type Props = { changes: readonly GraphChange[]; linkTo: (change: GraphChange) => string };

const dayOf = ({ time }: GraphChange) => Date.parse(time.slice(0, 10));
const isLogic = ({ kind }: GraphChange) => Number(kind === "logic");

/** Within a day, changes of logic lead, since they are the likeliest to do harm. */
export function ChangeList({ changes, linkTo }: Props) {
  const newestFirst = changes.toSorted(
    (a, b) =>
      dayOf(b) - dayOf(a) || isLogic(b) - isLogic(a) || Date.parse(b.time) - Date.parse(a.time),
  );
  return (
    <ul className="changes">
      {newestFirst.map((change) => {
        const { kind, time, dataset, source, job, details } = change;
        const { tone, word, icon } = CHANGES[kind];
        return (
          <li key={[kind, time, dataset?.id, source?.id, job?.id].join()}>
            <a href={linkTo(change)}>
              <span className="when">
                <Badge tone={tone} icon={icon}>
                  {word}
                </Badge>
                {kind === "vanished_edge" && "Last seen "}
                {formatDay(time)}
              </span>
              <strong className="clamped">{dataset?.name ?? job?.name}</strong>
              {source && <span className="clamped muted">from {source.name}</span>}
              {details && <span className="clamped muted">{details}</span>}
            </a>
          </li>
        );
      })}
    </ul>
  );
}
