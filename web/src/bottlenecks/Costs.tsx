import type { Cost, Leg } from "../api/schema";
import { type Bar, Bars } from "../parts/Bars";
import { Panel } from "../parts/Panel";
import { to } from "../routes";
import { count, formatChange, formatDuration, formatNumber, formatShare } from "../text/numbers";

const UNTIMED = (
  <p className="muted">
    No job here has a timed run yet. A run is timed from its start to its end.
  </p>
);

export function CriticalPath({ legs }: { legs: Leg[] }) {
  const sum = (some: Leg[]) => some.reduce((total, { seconds }) => total + seconds, 0);
  const total = sum(legs);
  if (total === 0)
    return (
      <Panel wide title="Critical path">
        {UNTIMED}
      </Panel>
    );
  const bars = legs.map(({ job, job_id, dataset, seconds }, place) => ({
    name: job.name,
    href: to.job(job_id),
    note: `writes ${dataset}`,
    start: sum(legs.slice(0, place)),
    value: seconds,
    text: <Amount main={formatDuration(seconds)} aside={formatShare(seconds / total)} />,
  }));
  const table = () => [
    ["job", "dataset", "seconds"],
    ...legs.map(({ job, dataset, seconds }) => [job.name, dataset, seconds]),
  ];
  const note = `${formatDuration(total)} through ${count(legs.length, "job")}: the longest chain, which more machines cannot shorten`;
  return (
    <Panel wide title="Critical path" note={note} table={table}>
      <Bars bars={bars} first={20} />
    </Panel>
  );
}

export function Costliest({ costs }: { costs: Cost[] }) {
  if (costs.length === 0) return <Panel title="Costliest">{UNTIMED}</Panel>;
  const bars = costs.map((cost) => {
    const pace = cost.runs_per_day
      ? `${formatDuration(cost.seconds)} × ${formatNumber(cost.runs_per_day)}`
      : "a run";
    return barOf(cost, daily(cost), pace);
  });
  return (
    <Panel
      title="Costliest"
      note="Time a day: a run's duration × runs a day"
      table={() => tableOf(costs)}
    >
      <Bars bars={bars} />
    </Panel>
  );
}

export function FastestGrowing({ costs }: { costs: Cost[] }) {
  if (costs.length === 0) {
    return (
      <Panel title="Fastest-growing">
        <p className="muted">No job has clearly slowed down.</p>
      </Panel>
    );
  }
  const bars = costs.map((cost) => {
    const growth = cost.growth ?? 1;
    return barOf(cost, daily(cost) * (1 - 1 / growth), formatChange(1, growth));
  });
  return (
    <Panel
      title="Fastest-growing"
      note="Time a day gained over recent runs"
      table={() => tableOf(costs)}
    >
      <Bars bars={bars} tone="risk" />
    </Panel>
  );
}

const daily = ({ seconds, runs_per_day }: Cost) => seconds * (runs_per_day || 1);

const barOf = ({ job, job_id, step }: Cost, seconds: number, aside: string): Bar => ({
  name: job.name,
  href: to.job(job_id, { step: step ?? undefined }),
  note: step ?? undefined,
  value: seconds,
  text: <Amount main={formatDuration(seconds)} aside={aside} />,
});

const tableOf = (costs: Cost[]) => [
  ["job", "step", "seconds", "runs_per_day", "growth"],
  ...costs.map(({ job, step, seconds, runs_per_day, growth }) => [
    job.name,
    step,
    seconds,
    runs_per_day,
    growth,
  ]),
];

function Amount({ main, aside }: { main: string; aside: string }) {
  return (
    <>
      <strong>{main}</strong>
      <span className="muted">{aside}</span>
    </>
  );
}
