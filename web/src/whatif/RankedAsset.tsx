import { Fragment, useEffect, useRef } from "react";
import { go, useAddress } from "../address";
import type { AssetImpact } from "../api/schema";
import { Badge } from "../parts/Badge";
import { KindIcon } from "../parts/KindIcon";
import { choosing, to } from "../routes";
import { inWords } from "../text/names";
import { formatPart } from "../text/numbers";
import { isDataset } from "./forecast";
import { OUTCOMES } from "./outcomes";

/** Opens, when it is chosen here or in the graph, to show its path. */
export function RankedAsset({ asset, isChosen }: { asset: AssetImpact; isChosen: boolean }) {
  const { changed } = useAddress();
  const item = useRef<HTMLLIElement>(null);
  useEffect(() => {
    if (isChosen) item.current?.scrollIntoView({ block: "nearest" });
  }, [isChosen]);
  const { id, name, kind, why, owners } = asset;
  const { tone, word } = OUTCOMES[asset.outcome];
  const closed = changed({ chosen: undefined });
  return (
    <li className="ranked" ref={item} onKeyDown={({ key }) => key === "Escape" && go(closed)}>
      <a
        href={isChosen ? closed : changed(choosing({ sort: "dataset", id }))}
        aria-expanded={isChosen}
      >
        <KindIcon kind={kind} />
        <strong className="clamped">{breakable(name)}</strong>
        <Badge tone={tone}>{word}</Badge>
        <span className="chance">{formatPart(asset.probability)}</span>
        <span className="why muted">
          {isDataset(asset) ? "It" : `This ${kind}`} {why}.
          {owners.length > 0 && ` Owned by ${owners.join(", ")}.`}
        </span>
      </a>
      {isChosen && <Particulars asset={asset} />}
    </li>
  );
}

function Particulars({ asset }: { asset: AssetImpact }) {
  const { id, kind, namespace, path } = asset;
  return (
    <div className="particulars">
      <ol aria-label="Path">
        {path.map((name, step) => (
          // biome-ignore lint/suspicious/noArrayIndexKey: two datasets can share a name
          <li key={step}>{name}</li>
        ))}
      </ol>
      <p className="muted">
        {inWords(kind)} in {namespace}
      </p>
      {isDataset(asset) && (
        <a className="link" href={to.lineage(id)}>
          Explore from here
        </a>
      )}
    </div>
  );
}

/** So that a long name wraps between its words. */
const breakable = (name: string) =>
  name.split(/(?<=[._/])/).map((word, index) => (
    // biome-ignore lint/suspicious/noArrayIndexKey: a word has nothing but its place
    <Fragment key={index}>
      {word}
      <wbr />
    </Fragment>
  ));
