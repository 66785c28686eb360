import "./runs.css";
import type * as Plotting from "@observablehq/plot";
import type { ReactNode } from "react";
import { Chart } from "../parts/Chart";
import { Panel } from "../parts/Panel";
import { DAY_MS, formatTime } from "../parts/Time";
import { metricName } from "../text/names";
import { count, formatMetric } from "../text/numbers";
import { type Reading, SIMILARITY } from "./readings";

/** On a plain scale, a leap of this size would flatten the band to a line. */
const LEAP = 30;
const MAX_DOTS = 80;

/** A time to point out, which need not be that of a run. */
type Moment = { time: Date; word: string };

type Props = { metric: string; readings: Reading[]; moment?: Moment; note?: ReactNode };

/** A metric over time, against the band in which each run was expected. */
export function MetricPanel({ metric, readings, moment, note }: Props) {
  const name = metricName(metric);
  const odd = readings.filter(({ anomalous }) => anomalous).length;
  const floor = logarithmicFloor(metric, readings);
  const table = () => [
    ["time", metric, "expected", "low", "high", "anomalous", "failed"],
    ...readings.map(({ time, seen, band, anomalous, failed }) => [
      ...[time.toISOString(), seen, band?.expected, band?.low, band?.high],
      ...[String(anomalous), String(failed)],
    ]),
  ];
  return (
    <Panel title={name} note={note} table={table}>
      <Chart
        label={`${name} of ${count(readings.length, "run")}, ${odd || "none"} anomalous`}
        height={140}
        draw={(Plot) => plotOf(Plot, { metric, readings, moment }, floor)}
      />
      <p className="key">
        {readings.some(({ band }) => band) && (
          <span>
            <i className="band" />
            Expected
          </span>
        )}
        {odd > 0 && (
          <span>
            <b>◆</b> Anomaly
          </span>
        )}
        {readings.some(({ failed }) => failed) && (
          <span>
            <b>✕</b> Failed
          </span>
        )}
        {floor && <span>Logarithmic scale</span>}
      </p>
    </Panel>
  );
}

function logarithmicFloor(metric: string, readings: Reading[]): number | undefined {
  const values = readings.flatMap(({ seen }) => seen ?? []);
  const [least, most] = [Math.min(...values), Math.max(...values)];
  if (metric === SIMILARITY || !(least > 0 && most > LEAP * least)) return;
  return 10 ** Math.floor(Math.log10(least / 1.5));
}

function plotOf(
  Plot: typeof Plotting,
  { metric, readings, moment }: Props,
  floor?: number,
): Plotting.PlotOptions {
  const bottom = floor ?? 0;
  const lifted = (value?: number) => value && Math.max(value, bottom);
  const format = (value: number) => formatMetric(metric, value);
  const level = { x: "time", y: ({ seen }: Reading) => seen ?? bottom };
  const known = readings.filter(({ seen }) => seen !== undefined);
  const banded = readings.filter(({ band }) => band);
  const moments = moment ? [moment] : [];
  const isFlat = !readings.some(({ seen, band }) => seen || band?.high);
  const isPower = (value: number) => Number.isInteger(+Math.log10(value).toFixed(6));
  return {
    marginLeft: 54,
    marginRight: 12,
    marginTop: 17,
    marginBottom: 20,
    x: {
      type: "time",
      label: null,
      ticks: 5,
      tickSize: 0,
      tickPadding: 7,
      inset: 6,
      tickFormat: tickOf(readings),
    },
    y: {
      type: floor ? "log" : "linear",
      domain: metric === SIMILARITY || isFlat ? [0, 1] : undefined,
      label: null,
      ticks: 3,
      tickSize: 0,
      tickFormat: (value: number) => (floor && !isPower(value) ? "" : format(value)),
      grid: !floor,
    },
    marks: [
      Plot.areaY(banded, {
        x: "time",
        y1: ({ band }) => Math.max(band.low, bottom),
        y2: ({ band }) => lifted(band.high),
        fill: "var(--accent)",
        fillOpacity: 0.16,
      }),
      Plot.ruleY([bottom], { stroke: "var(--outline)" }),
      Plot.ruleX(moments, { x: "time", stroke: "var(--fault)", strokeDasharray: "3 3" }),
      Plot.text(moments, {
        x: "time",
        text: "word",
        frameAnchor: "top",
        textAnchor: "end",
        dy: -16,
        dx: -4,
      }),
      Plot.line(known, { ...level, stroke: "var(--accent)", strokeWidth: 1.5 }),
      Plot.dot(known.length > MAX_DOTS ? [] : known, { ...level, r: 2, fill: "var(--accent)" }),
      Plot.dot(readings, {
        ...level,
        filter: "anomalous",
        symbol: "diamond2",
        r: 5,
        fill: "var(--fault)",
      }),
      Plot.dot(readings, {
        ...level,
        filter: "failed",
        symbol: "times",
        r: 5,
        stroke: "var(--fault)",
        strokeWidth: 2,
      }),
      Plot.tip(readings, Plot.pointerX({ ...level, title: (one) => inWords(one, format) })),
    ],
  };
}

const DAYS = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });
const HOURS = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });

function tickOf(readings: Reading[]) {
  const isBrief = Number(readings.at(-1)?.time) - Number(readings[0]?.time) < 3 * DAY_MS;
  return (time: Date) =>
    (isBrief && (time.getHours() || time.getMinutes()) ? HOURS : DAYS).format(time);
}

function inWords({ time, seen, band, failed }: Reading, format: (value: number) => string): string {
  return [
    formatTime(time.toISOString()),
    seen !== undefined && format(seen),
    band && `Expected ${format(band.low)} to ${format(band.high)}`,
    failed && "Failed",
  ]
    .filter(Boolean)
    .join("\n");
}
