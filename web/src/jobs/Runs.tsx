import { Hourglass } from "lucide-react";
import { useAddress } from "../address";
import { useRuns } from "../api/profiles";
import type { JobDetails, ScoredRun, TransformationProfile } from "../api/schema";
import { Loaded } from "../parts/Loaded";
import { Notice } from "../parts/Notice";
import { Panel } from "../parts/Panel";
import { Segments } from "../parts/Segments";
import { report } from "../report/report";
import { MetricPanel } from "../runs/MetricPanel";
import { metricsOf, readingsOf } from "../runs/readings";
import { count, formatMetric, formatNumber } from "../text/numbers";
import { RunTable } from "./RunTable";

/** The first is what the server gives unasked. */
const SPANS = [60, 200, 1000] as const;
const FIRST_CHARTS = 9;

function useLimit() {
  const asked = Number(useAddress().params.get("runs"));
  return SPANS.slice(1).find((span) => span === asked);
}

export function Span({ profile }: { profile: TransformationProfile }) {
  const { changed } = useAddress();
  const limit = useLimit() ?? SPANS[0];
  if (report || profile.runs <= SPANS[0]) return null;
  const options = SPANS.map((span) => ({
    name: `${formatNumber(span)} runs`,
    href: changed({ runs: String(span) }),
    current: span === limit,
  }));
  return <Segments label="How many runs" options={options} />;
}

type Props = { details: JobDetails; profile: TransformationProfile; step?: string };

export function Runs({ details, profile, step }: Props) {
  const error = details.recent_runs[0]?.error;
  return (
    <Loaded
      query={useRuns(details.job.id, { limit: useLimit() }, profile.last_run)}
      what="the runs"
    >
      {(all) => {
        const runs = all.filter((run) => !step || !run.step || run.step === step);
        if (runs.length === 0) {
          return (
            <Notice
              icon={Hourglass}
              title={all.length ? "This step has not run lately" : "No run has finished yet"}
            >
              <p>Whatever is known of its code is under Behaviour.</p>
            </Notice>
          );
        }
        return (
          <>
            {error && (
              <Panel wide title="The last run's error">
                <pre>{error}</pre>
              </Panel>
            )}
            <Charts runs={runs} />
            <RunTable runs={runs} />
          </>
        );
      }}
    </Loaded>
  );
}

function Charts({ runs }: { runs: ScoredRun[] }) {
  const { params, changed } = useAddress();
  const metrics = metricsOf(runs);
  const shown = params.get("charts") === "all" ? metrics : metrics.slice(0, FIRST_CHARTS);
  return (
    <>
      <div className="charts wide" data-count={shown.length}>
        {shown.map((metric) => {
          const readings = readingsOf(runs, metric);
          const last = readings.findLast(({ seen }) => seen !== undefined)?.seen;
          const note = last !== undefined && `Last ${formatMetric(metric, last)}`;
          return <MetricPanel key={metric} metric={metric} readings={readings} note={note} />;
        })}
      </div>
      {shown.length < metrics.length && (
        <a className="link wide" href={changed({ charts: "all" })}>
          Show {count(metrics.length - shown.length, "more chart")}
        </a>
      )}
    </>
  );
}
