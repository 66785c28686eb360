import { formatDay } from "../parts/Time";
import { shorten } from "../text/names";
import { count } from "../text/numbers";
import type { Scene } from "./scene";

/** Says how the drawing differs from the plain lineage of today, with the way back from each. */
export function Notes({ scene: { answer, state, address } }: { scene: Scene }) {
  const { trace, unfold, fold, at } = state;
  const links = answer.lineage.columns ?? [];
  const others = new Set(
    links.flatMap(({ from, to }) => [from, to]).filter((id) => id !== trace?.id),
  );
  return (
    <>
      {at && <p role="note">As it was at the end of {formatDay(at)}, UTC</p>}
      {trace && (
        <p role="note">
          <span>
            <strong>{shorten(trace.column, 60)}</strong>{" "}
            {links.length === 0
              ? "has no known column lineage."
              : `is traced through ${count(others.size, "other dataset")}.`}
            {answer.trace_is_cut && " It reaches more than can be drawn."}
          </span>
          <a className="link" href={address.changed({ trace: undefined })}>
            Stop tracing
          </a>
        </p>
      )}
      {fold && unfold.length > 0 && (
        <p role="note">
          {count(unfold.length, fold)} unfolded.
          <a className="link" href={address.changed({ unfold: [] })}>
            Fold again
          </a>
        </p>
      )}
    </>
  );
}
