import { useMemo } from "react";
import { useAddress } from "../address";
import { Diagram } from "../graph/Diagram";
import type { Mark, Picture } from "../graph/picture";
import { type Choosing, cardOf, pictureOf } from "../graph/pictureOf";
import { choosing, edgeId, useChoice } from "../routes";
import { count, formatPart } from "../text/numbers";
import { formatChange } from "./changes";
import { type Forecast, isDataset } from "./forecast";
import { OUTCOMES } from "./outcomes";
import { trunkOf } from "./trunk";

/** Names are wide, so longer paths fit down the screen but not across it. */
const LONGEST_ACROSS = 4;
const ORIGIN: Mark = { tone: "accent", word: "The change" };
const WAY: Mark = { tone: "accent", word: "Likeliest path" };

export function ImpactDiagram({ forecast }: { forecast: Forecast }) {
  const { params, changed } = useAddress();
  const { sort, id } = useChoice() ?? {};
  const { origin, impact } = forecast;
  const showsAll = params.has("unaffected");
  const { picture, around, way } = useMemo(() => {
    const asset = forecast.of(id);
    const way = asset ? forecast.wayTo(asset) : [];
    const assets = forecast.impact.assets.filter(({ reachable }) => reachable || showsAll);
    const around = trunkOf(forecast, assets);
    const shown = new Set([...around, ...way, ...assets.map((one) => one.id)]);
    const picture = pictureOfImpact(forecast, shown, way, {
      chosen: sort && id ? { sort, id } : undefined,
      choose: (choice) => changed(choosing(choice)),
    });
    const isLong = around.some((one) => (forecast.of(one)?.path.length ?? 0) > LONGEST_ACROSS);
    return { picture: { ...picture, flow: isLong ? "down" : "right" } as const, around, way };
  }, [forecast, sort, id, showsAll, changed]);
  const spared = impact.assets.filter((asset) => !asset.reachable && isDataset(asset));
  return (
    <Diagram
      // Other datasets make another drawing. The same ones stay put, and only change colour.
      key={around.toSorted().join()}
      name={`what if ${formatChange(impact.change, origin.name)}`}
      picture={picture}
      around={around}
      pinned={way}
      most={around.length}
      notes={
        spared.length > 0 && (
          <p>
            <a className="link" href={changed({ unaffected: showsAll ? undefined : "shown" })}>
              {showsAll ? "Hide" : "Show"} {count(spared.length, "unaffected dataset")}
            </a>
          </p>
        )
      }
    />
  );
}

function pictureOfImpact(
  forecast: Forecast,
  shown: Set<string>,
  way: string[],
  choosing: Choosing,
): Picture {
  const { lineage, impact } = forecast;
  const steps = new Set(way.map((id, index) => edgeId(way[index - 1] ?? "", id)));
  const part = {
    ...lineage,
    datasets: lineage.datasets.filter(({ id }) => shown.has(id)),
    edges: lineage.edges.filter(({ from, to }) => shown.has(from) && shown.has(to)),
  };
  return pictureOf(part, choosing, {
    card(dataset) {
      const asset = forecast.of(dataset.id);
      const { subtitle } = cardOf(dataset, choosing);
      if (!asset) {
        const { column } = impact.change;
        return { mark: ORIGIN, rows: column ? [{ name: column, lit: true }] : undefined };
      }
      return {
        mark: OUTCOMES[asset.outcome],
        subtitle: asset.reachable ? `${formatPart(asset.probability)} · ${subtitle}` : subtitle,
        faded: !asset.reachable,
      };
    },
    line: ([{ from, to }]) => ({
      mark: steps.has(edgeId(from, to)) ? WAY : undefined,
      faded: [from, to].some((end) => forecast.of(end)?.reachable === false),
      // An edge's confidence would be taken for a probability.
      caption: undefined,
    }),
  });
}
