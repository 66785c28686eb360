import type { CalibrationBin } from "../api/schema";
import { Exportable } from "../export/Exportable";
import { Chart } from "../parts/Chart";
import { DataTable, type Field } from "../parts/DataTable";
import { Section } from "../parts/Section";
import { formatPercent } from "./scores";

const AXIS = { domain: [0, 1], ticks: 5, tickFormat: "%", grid: true };

const shareField = (name: string, key: "predicted" | "observed"): Field<CalibrationBin> => ({
  name,
  value: (bin) => bin[key],
  show: (bin) => formatPercent(bin[key]),
  numeric: true,
});

export function Calibration({ bins }: { bins: CalibrationBin[] }) {
  const place = { x: "predicted", y: "observed" };
  return (
    <Section title="Can the probabilities be trusted?">
      <p className="muted">
        On the dashed line, what the combined model calls 70% likely happens 70% of the time.
      </p>
      <div className="calibration">
        <Exportable name="calibration">
          <Chart
            label="The share of assets that were affected, against the predicted probability"
            height={260}
            draw={(plot) => ({
              marginTop: 32,
              marginBottom: 40,
              x: { ...AXIS, label: "Predicted" },
              y: { ...AXIS, label: "Were affected" },
              r: { range: [2, 9] },
              marks: [
                plot.line([0, 1], { x: (at) => at, y: (at) => at, strokeDasharray: "4 4" }),
                plot.line(bins, { ...place, stroke: "var(--accent)" }),
                plot.dot(bins, { ...place, r: "pairs", fill: "var(--accent)" }),
              ],
            })}
          />
        </Exportable>
        <DataTable
          name="calibration"
          rows={bins}
          fields={[
            shareField("Predicted", "predicted"),
            shareField("Were affected", "observed"),
            { name: "Pairs", value: ({ pairs }) => pairs, numeric: true },
          ]}
        />
      </div>
    </Section>
  );
}
