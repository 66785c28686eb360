import type { AssetImpact, Dataset, Edge, Impact, Lineage } from "../api/schema";

const pathKey = (path: string[]) => JSON.stringify(path);

/** The others are pipelines, and readers that write nothing. They are listed, and not drawn. */
export const isDataset = ({ kind }: AssetImpact) => !["pipeline", "job", "user"].includes(kind);

/** A change's impact, laid over the lineage downstream of it. */
export class Forecast {
  readonly origin: Dataset;
  private readonly datasets: Map<string, Dataset>;
  private readonly assets: Map<string, AssetImpact>;
  private readonly pathEnds: Map<string, string>;
  private readonly edgesInto: Map<string, Edge[]>;

  constructor(
    readonly impact: Impact,
    readonly lineage: Lineage,
  ) {
    this.datasets = new Map(lineage.datasets.map((dataset) => [dataset.id, dataset]));
    this.origin = this.datasets.get(lineage.focus?.[0] ?? "") as Dataset;
    this.assets = new Map(impact.assets.map((asset) => [asset.id, asset]));
    const ends = impact.assets.filter(isDataset);
    this.pathEnds = new Map(ends.map((asset) => [pathKey(asset.path), asset.id]));
    this.edgesInto = Map.groupBy(lineage.edges, (edge) => edge.to);
  }

  of(id = ""): AssetImpact | undefined {
    return this.assets.get(id);
  }

  /** The ids along its path. That holds only names, which two datasets can share. */
  wayTo(asset: AssetImpact): string[] {
    const path =
      isDataset(asset) || asset.kind === "pipeline" ? asset.path : asset.path.slice(0, -1);
    let id = isDataset(asset) ? asset.id : this.pathEnds.get(pathKey(path));
    const way: string[] = [];
    for (let step = path.length - 2; id; step--) {
      way.unshift(id);
      const isStep = ({ from }: Edge) => this.datasets.get(from)?.name === path[step];
      id = this.edgesInto.get(id)?.find(isStep)?.from;
    }
    return way;
  }
}
