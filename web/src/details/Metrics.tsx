import type { MetricSummary } from "../api/schema";
import { Section } from "../parts/Section";
import { metricName } from "../text/names";
import { formatMetric } from "../text/numbers";

export function Metrics({ metrics }: { metrics: Record<string, MetricSummary> }) {
  const { duration_seconds, ...others } = metrics;
  const rows = Object.entries(duration_seconds ? { duration_seconds, ...others } : others);
  if (rows.length === 0) return null;
  return (
    <Section title="Metrics">
      <table className="metrics">
        <thead>
          <tr>
            <td />
            <th scope="col">Last run</th>
            <th scope="col">Median</th>
            <th scope="col">p95</th>
          </tr>
        </thead>
        <tbody>
          {rows.map(([name, { last, median, p95 }]) => (
            <tr key={name}>
              <th scope="row">{metricName(name)}</th>
              <td>
                <strong>{formatMetric(name, last)}</strong>
              </td>
              <td>{formatMetric(name, median)}</td>
              <td>{formatMetric(name, p95)}</td>
            </tr>
          ))}
        </tbody>
      </table>
    </Section>
  );
}
