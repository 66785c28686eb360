import clsx from "clsx";
import { Download, Info } from "lucide-react";
import { useState } from "react";
import { go, useAddress } from "../address";
import type { AssetImpact } from "../api/schema";
import { saveCsv } from "../export/csv";
import { Badge } from "../parts/Badge";
import { ListSection } from "../parts/Section";
import { useChoice } from "../routes";
import { count, formatNumber } from "../text/numbers";
import { formatChange } from "./changes";
import { FATES, fateOf } from "./fates";
import type { Forecast } from "./forecast";
import { RankedAsset } from "./RankedAsset";

const PAGE = 50;

export function Ranking({ forecast, isStale }: { forecast: Forecast; isStale: boolean }) {
  const { assets, notes, change } = forecast.impact;
  const affected = assets.filter(({ outcome }) => outcome !== "unaffected");
  const owners = Map.groupBy(
    affected.flatMap((asset) => asset.owners),
    (owner) => owner,
  );
  return (
    <aside className={clsx("side ranking", { stale: isStale })} aria-label="Impact">
      <h2 aria-live="polite">{headline(affected.length, assets)}</h2>
      <ul className="tally" aria-label="Outcomes">
        {[...Map.groupBy(assets, fateOf)].map(([fate, { length }]) => (
          <li key={fate} title={FATES[fate].meaning}>
            <Badge tone={FATES[fate].tone}>
              {FATES[fate].word} {formatNumber(length)}
            </Badge>
          </li>
        ))}
      </ul>
      {notes.map((note) => (
        <p key={note} className="caveat" role="note">
          <Info />
          {note}
        </p>
      ))}
      <ListSection title="Whom to tell" items={[...owners]} first={6}>
        {([owner, { length }]) => (
          <span title={`Owns ${count(length, "affected asset")}`}>{owner}</span>
        )}
      </ListSection>
      {assets.length > 0 && (
        <List
          forecast={forecast}
          name={`impact if ${formatChange(change, forecast.origin.name)}`}
        />
      )}
    </aside>
  );
}

function headline(affected: number, assets: AssetImpact[]): string {
  const [all, reached] = [assets.length, assets.filter(({ reachable }) => reachable).length];
  if (all === 0) return "Nothing is known downstream";
  if (reached === 0 && affected === 0) return `None of ${count(all, "asset")} would be affected`;
  if (affected === 0) return `${formatNumber(reached)} of ${count(all, "asset")} might be affected`;
  if (affected === all && all > 1) return `All ${count(all, "asset")} would be affected`;
  return `${formatNumber(affected)} of ${count(all, "asset")} would be affected`;
}

function List({ forecast, name }: { forecast: Forecast; name: string }) {
  const { params, changed } = useAddress();
  const [most, setMost] = useState(PAGE);
  const chosen = forecast.of(useChoice()?.id);
  const text = params.get("filter") ?? "";
  const words = text.toLowerCase().split(/\s+/);
  const matching = forecast.impact.assets.filter((asset) => {
    const line = [asset.name, asset.kind, fateOf(asset), ...asset.owners].join(" ").toLowerCase();
    return words.every((word) => line.includes(word));
  });
  const first = matching.slice(0, most);
  const shown = chosen && !first.includes(chosen) ? [chosen, ...first] : first;
  return (
    <>
      <div className="sifting">
        <input
          className="field"
          type="search"
          aria-label="Filter the assets"
          placeholder="Filter by name, kind, outcome or owner"
          value={text}
          onChange={({ target }) =>
            go(changed({ filter: target.value || undefined }), { replace: true })
          }
        />
        <button
          type="button"
          className="button"
          aria-label="Export the ranked list as CSV"
          onClick={() => saveCsv(name, tableOf(matching))}
        >
          <Download />
          CSV
        </button>
      </div>
      <ul aria-label="Assets, worst first">
        {shown.map((asset) => (
          <RankedAsset key={asset.id} asset={asset} isChosen={asset === chosen} />
        ))}
      </ul>
      {matching.length === 0 && <p role="status">No asset matches.</p>}
      {matching.length > most && (
        <button type="button" className="link" onClick={() => setMost(most + 2 * PAGE)}>
          Show more of the other {formatNumber(matching.length - most)}
        </button>
      )}
    </>
  );
}

const tableOf = (assets: AssetImpact[]) => [
  ["name", "namespace", "kind", "outcome", "probability", "reachable", "why", "path", "owners"],
  ...assets.map(({ name, namespace, kind, outcome, probability, reachable, why, path, owners }) => [
    ...[name, namespace, kind, outcome, probability, String(reachable), why],
    ...[path.join(" → "), owners.join(", ")],
  ]),
];
