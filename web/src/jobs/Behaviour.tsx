import { CodeXml } from "lucide-react";
import type { ParameterSummary, Profile } from "../api/schema";
import { Bars } from "../parts/Bars";
import { Code } from "../parts/Code";
import { Notice } from "../parts/Notice";
import { Panel } from "../parts/Panel";
import { count, formatNumber } from "../text/numbers";

const FIRST_PARAMETERS = 40;

export function Behaviour({ profile, sql }: { profile: Profile; sql: string | null }) {
  const { functions, types, parameters, runs } = profile;
  if (!sql && Object.keys({ ...functions, ...types, ...parameters }).length === 0) {
    return (
      <Notice icon={CodeXml} title="This job has shown no code">
        <p>
          Functions, parameters and types come from a job's SQL, or from running it with{" "}
          <code>downriver watch</code>.
        </p>
      </Notice>
    );
  }
  return (
    <>
      <div className="stack">
        <Tally title="Functions" counts={functions} noun="call" runs={runs} />
        <Tally title="Types" counts={types} noun="use" runs={runs} />
        <Parameters parameters={Object.entries(parameters)} />
      </div>
      {sql && (
        <Panel title="Latest SQL">
          <Code sql>{sql}</Code>
        </Panel>
      )}
    </>
  );
}

type TallyProps = { title: string; counts: Record<string, number>; noun: string; runs: number };

function Tally({ title, counts, noun, runs }: TallyProps) {
  const commonestFirst = Object.entries(counts).sort(([, a], [, b]) => b - a);
  if (commonestFirst.length === 0) return null;
  const bars = commonestFirst.map(([name, value]) => ({ name, value, text: count(value, noun) }));
  const table = () => [["name", `${noun}s`], ...commonestFirst];
  return (
    <Panel title={title} note={runs > 0 && `Over ${count(runs, "run")}`} table={table}>
      <Bars bars={bars} />
    </Panel>
  );
}

function Parameters({ parameters }: { parameters: [string, ParameterSummary][] }) {
  if (parameters.length === 0) return null;
  const mostVaried = parameters.toSorted(([, a], [, b]) => b.values.length - a.values.length);
  const table = () => [
    ["parameter", "value", "count", "min", "mean", "max"],
    ...mostVaried.flatMap(([place, { values, min, mean, max }]) =>
      values.map(({ value, count }) => [
        place,
        typeof value === "number" ? value : String(value),
        count,
        min,
        mean,
        max,
      ]),
    ),
  ];
  const left = mostVaried.length - FIRST_PARAMETERS;
  return (
    <Panel title="Parameters" note="How often each had its latest values" table={table}>
      <ul className="parameters">
        {mostVaried.slice(0, FIRST_PARAMETERS).map(([place, summary]) => (
          <li key={place}>
            <Distribution place={place} summary={summary} />
          </li>
        ))}
      </ul>
      {left > 0 && <p className="muted">The CSV file has the other {formatNumber(left)}.</p>}
    </Panel>
  );
}

function Distribution({ place, summary }: { place: string; summary: ParameterSummary }) {
  const { values, min, max, mean } = summary;
  const bars = values.map(({ value, count: times }) => ({
    name: String(value),
    value: times,
    text: count(times, "time"),
  }));
  const isSettled = bars.length === 1;
  const hasRange = min !== null && max !== null && mean !== null && min < max;
  return (
    <>
      <p>
        <code className="one-line" title={place}>
          {place}
        </code>
        {isSettled && (
          <span className="one-line muted" title={bars[0]?.name}>
            always {bars[0]?.name}
          </span>
        )}
        {hasRange && (
          <span className="one-line muted">
            {formatNumber(min)} to {formatNumber(max)}, mean {formatNumber(mean)}
          </span>
        )}
      </p>
      {!isSettled && <Bars bars={bars} full={summary.count} first={4} />}
    </>
  );
}
