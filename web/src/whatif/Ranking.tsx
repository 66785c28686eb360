import clsx from "clsx";
import { Download, Info } from "lucide-react";
import { useState } from "react";
import { go, useAddress } from "../address";
import type { AssetImpact, Outcome } from "../api/schema";
import { saveCsv } from "../export/csv";
import { Badge } from "../parts/Badge";
import { ListSection } from "../parts/Section";
import { useChoice } from "../routes";
import { count, formatNumber } from "../text/numbers";
import { formatChange } from "./changes";
import type { Forecast } from "./forecast";
import { OUTCOMES } from "./outcomes";
import { RankedAsset } from "./RankedAsset";

const PAGE = 50;

export function Ranking({ forecast, isStale }: { forecast: Forecast; isStale: boolean }) {
  const { assets, notes, change, unchecked = [] } = forecast.impact;
  const affected = assets.filter(({ outcome }) => outcome !== "unaffected");
  const owners = Map.groupBy(
    affected.flatMap((asset) => asset.owners),
    (owner) => owner,
  );
  return (
    <aside className={clsx("side ranking", { stale: isStale })} aria-label="Impact">
      <h2 aria-live="polite">{headline(assets, unchecked.length)}</h2>
      <ul className="tally" aria-label="Outcomes">
        {[...Map.groupBy(assets, ({ outcome }) => outcome)].map(([outcome, { length }]) => (
          <li key={outcome} title={OUTCOMES[outcome].meaning}>
            <Badge tone={OUTCOMES[outcome].tone}>
              {OUTCOMES[outcome].word} {formatNumber(length)}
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
      <ListSection title="Unchecked" items={unchecked} first={4}>
        {({ where, reason, remedy }) => (
          <span title={remedy ?? undefined}>
            {where}: {reason}
          </span>
        )}
      </ListSection>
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

function headline(assets: AssetImpact[], unchecked: number): string {
  const having = (...outcomes: Outcome[]) => assets.filter((a) => outcomes.includes(a.outcome));
  const all = assets.length;
  const affected = having("fails", "changes").length;
  const reached = having("may_change").length;
  if (affected + reached === 0 && unchecked > 0) return `Not known: ${count(unchecked, "gap")}`;
  if (all === 0) return "Nothing is known downstream";
  if (affected + reached === 0) return `None of ${count(all, "asset")} would be affected`;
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
    const line = [asset.name, asset.kind, asset.outcome, ...asset.owners].join(" ").toLowerCase();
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
