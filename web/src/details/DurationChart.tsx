import type { RunSummary } from "../api/schema";
import { Chart } from "../parts/Chart";
import { formatTime } from "../parts/Time";
import { count, formatDuration } from "../text/numbers";

const MAX_BARS = 30;

type Props = { recent: RunSummary[]; anomalous: Set<string | null> };

export function DurationChart({ recent, anomalous }: Props) {
  const runs = recent
    .flatMap(({ metrics: { duration_seconds: seconds }, run_id, time, state }) => {
      const flag = state === "failed" ? "×" : anomalous.has(run_id) ? "!" : "";
      return seconds === undefined ? [] : { time, state, seconds, flag };
    })
    .slice(0, MAX_BARS)
    .reverse()
    .map((run, place) => ({ ...run, place }));
  if (runs.length < 2) return null;
  const longest = Math.max(...runs.map(({ seconds }) => seconds));
  const caption = `Duration of the last ${count(runs.length, "run")}`;
  const bars = { x: "place", y: "seconds" };
  return (
    <figure>
      <Chart
        label={`${caption}, up to ${formatDuration(longest)}`}
        height={104}
        draw={(Plot) => ({
          marginLeft: 46,
          marginTop: 18,
          marginBottom: 6,
          x: { type: "band", axis: null, padding: 0.25 },
          y: { label: null, ticks: 3, tickSize: 0, tickFormat: formatDuration, grid: true },
          marks: [
            Plot.ruleY([0], { stroke: "var(--line)" }),
            Plot.barY(runs, {
              ...bars,
              fill: ({ flag }) => (flag ? "var(--fault)" : "var(--accent)"),
              insetTop: -1,
              title: (run) =>
                `${formatTime(run.time)}\n${formatDuration(run.seconds)}, ${run.state}`,
              tip: "x",
            }),
            Plot.text(runs, { ...bars, text: "flag", dy: -9, fill: "var(--fault)", fontSize: 14 }),
          ],
        })}
      />
      <figcaption className="footnote">
        {caption}
        {runs.some(({ flag }) => flag === "!") && " · ! marks an anomaly"}
        {runs.some(({ flag }) => flag === "×") && " · × marks a failure"}
      </figcaption>
    </figure>
  );
}
