import { go, useAddress } from "../address";
import { useComparison } from "../api/profiles";
import type { Comparison as Compared, Difference } from "../api/schema";
import { DataTable, type Field } from "../parts/DataTable";
import { Diff } from "../parts/Diff";
import { Loaded } from "../parts/Loaded";
import { Panel } from "../parts/Panel";
import { Segments } from "../parts/Segments";
import { DAY_MS } from "../parts/Time";
import { metricName } from "../text/names";
import { count, formatChange, formatMetric, formatNumber } from "../text/numbers";

export function Comparison({ id, lastRun }: { id: string; lastRun: string | null }) {
  const { params, changed } = useAddress();
  const sides = {
    before: params.get("before") || "previous",
    after: params.get("after") || "last",
  };
  const options = Object.entries(presets(lastRun)).map(([name, { before, after }]) => ({
    name,
    href: changed({ before, after }),
    current: before === sides.before && after === sides.after,
  }));
  const submit = (given: FormData) =>
    go(
      changed({
        before: String(given.get("before")).trim(),
        after: String(given.get("after")).trim(),
      }),
    );
  return (
    <>
      <form className="sides wide" action={submit} key={JSON.stringify(sides)}>
        <Segments label="Usual comparisons" options={options} />
        <label>
          Before <input className="field" name="before" defaultValue={sides.before} />
        </label>
        <label>
          After <input className="field" name="after" defaultValue={sides.after} />
        </label>
        <button type="submit" className="button">
          Compare
        </button>
        <p className="muted">
          Each side is a run's id, “last”, “previous”, a date, or a period such as
          2026-01-01..2026-01-07.
        </p>
      </form>
      <Loaded query={useComparison(id, sides.before, sides.after)} what="the comparison">
        {(compared) => <Differences {...compared} />}
      </Loaded>
    </>
  );
}

function presets(lastRun: string | null) {
  const runs = { "Last two runs": { before: "previous", after: "last" } };
  if (!lastRun) return runs;
  const day = (back: number) =>
    new Date(Date.parse(lastRun) - back * DAY_MS).toISOString().slice(0, 10);
  const periods = (days: number) => ({
    before: `${day(2 * days - 1)}..${day(days)}`,
    after: `${day(days - 1)}..${day(0)}`,
  });
  return { ...runs, "Week on week": periods(7) };
}

function Differences({ before, after, metrics, functions, types, parameters, diff }: Compared) {
  const uses = [
    ...functions.map((one) => ({ ...one, name: `Calls of ${one.name}()` })),
    ...types.map((one) => ({ ...one, name: `Uses of ${one.name}` })),
  ];
  return (
    <>
      <Panel
        title="Metrics"
        note={`Medians of ${count(before.runs, "run")} before, and ${count(after.runs, "run")} after`}
      >
        <DataTable name="metrics" rows={metrics} fields={fieldsOf(metricName, formatMetric)} />
      </Panel>
      <Panel title="Logic">
        {diff ? <Diff>{diff}</Diff> : <p className="muted">No difference in code is known.</p>}
      </Panel>
      <Panel title="Functions and types" note="In each run">
        {uses.length > 0 ? (
          <DataTable
            name="functions and types"
            rows={uses}
            fields={fieldsOf(String, (_, value) => formatNumber(value))}
          />
        ) : (
          <p className="muted">No difference.</p>
        )}
      </Panel>
      <Panel title="Parameters">
        {parameters.length > 0 ? (
          <DataTable
            name="parameters"
            rows={parameters}
            fields={[
              {
                name: "Parameter",
                value: ({ name }) => name,
                show: ({ name }) => <code>{name}</code>,
              },
              { name: "Before", value: (one) => listed(one.before) },
              { name: "After", value: (one) => listed(one.after) },
            ]}
          />
        ) : (
          <p className="muted">No difference.</p>
        )}
      </Panel>
    </>
  );
}

const listed = (values: unknown[]) => values.map(String).join(", ") || "none";

function fieldsOf(
  title: (name: string) => string,
  format: (name: string, value: number) => string,
): Field<Difference>[] {
  const side = (name: string, key: "before" | "after"): Field<Difference> => ({
    name,
    numeric: true,
    value: (one) => one[key],
    show: (one) => (one[key] === null ? "none" : format(one.name, one[key])),
  });
  return [
    { name: "What", value: ({ name }) => title(name) },
    side("Before", "before"),
    side("After", "after"),
    {
      name: "Change",
      numeric: true,
      value: ({ before, after }) => (before && after !== null ? after / before : null),
      show: ({ before, after }) => (
        <strong>
          {before === null ? "new" : after === null ? "gone" : formatChange(before, after)}
        </strong>
      ),
    },
  ];
}
