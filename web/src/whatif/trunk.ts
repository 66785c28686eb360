import type { AssetImpact } from "../api/schema";
import { type Forecast, isDataset } from "./forecast";

const MAX_DRAWN = 32;
/** More than this, at one distance from the change, run off the screen. */
const MAX_ABREAST = 7;

/**
 * The ids to draw, the origin's first. Of too many, they are those that most of the impact
 * passes through, each with the whole of its path.
 */
export function trunkOf(forecast: Forecast, assets: AssetImpact[]): string[] {
  const datasets = assets.filter((asset) => isDataset(asset) && asset.id !== forecast.origin.id);
  const kept = new Set([forecast.origin.id]);
  if (datasets.length < MAX_DRAWN) return [...kept, ...datasets.map(({ id }) => id)];

  const ways = datasets.map((asset) => ({ asset, way: forecast.wayTo(asset) }));
  const loads = new Map<string, number>();
  for (const { asset, way } of ways) {
    for (const id of way) loads.set(id, (loads.get(id) ?? 0) + asset.probability);
  }
  const loadOf = ({ id }: AssetImpact) => loads.get(id) ?? 0;
  const abreast: number[] = [];
  for (const { way } of ways.sort((a, b) => loadOf(b.asset) - loadOf(a.asset))) {
    const added = [...way.entries()].filter(([, id]) => !kept.has(id));
    const isCrowded = added.some(([distance]) => abreast[distance] === MAX_ABREAST);
    if (isCrowded || kept.size + added.length > MAX_DRAWN) continue;
    for (const [distance, id] of added) {
      kept.add(id);
      abreast[distance] = (abreast[distance] ?? 0) + 1;
    }
  }
  return [...kept];
}
