import { Fragment, type ReactNode } from "react";
import { useAddress } from "../address";
import type { Basis, Patterns as Mined, Pattern } from "../api/schema";
import type { Field } from "../parts/DataTable";
import { Listing } from "../parts/Listing";
import { Loaded } from "../parts/Loaded";
import { report } from "../report/report";
import { to } from "../routes";
import { formatNumber } from "../text/numbers";
import { usePatterns } from "./queries";
import { Sheet } from "./Sheet";

const MANY = 100;
const BASES: Record<Basis, string> = { runs: "Runs", changes: "Changes", lineage: "Lineage" };

type Sort = { title: string; about: string; none: string; fields: Field<Pattern>[] };

const SORTS: Record<keyof Mined, Sort> = {
  risky_columns: {
    title: "Riskiest columns",
    about: "The assets that depend on the column, of all downstream of its dataset.",
    none: "No column is known to bear on two assets. This needs column lineage.",
    fields: [
      {
        name: "Column",
        value: ({ column }) => column,
        show: ({ assets: [holder], column }) => (
          <a className="link" href={to.changeOf(holder?.id ?? "", column ?? undefined)}>
            {column}
          </a>
        ),
      },
      assetsField("Dataset"),
    ],
  },
  fragile_assets: {
    title: "Fragile datasets",
    about: "Its failures, of its runs or of the changes upstream.",
    none: "No dataset has failed twice.",
    fields: [assetsField("Dataset")],
  },
  fail_together: {
    title: "Datasets that fail together",
    about: "The times that all failed, of the times that any did.",
    none: "No datasets have failed together twice.",
    fields: [assetsField("Datasets", ", ")],
  },
  propagation_paths: {
    title: "Paths that changes travel",
    about: "The changes that went all the way, of those that touched its start.",
    none: "No two changes have been seen to go the same way. “downriver rehearse” makes some.",
    fields: [assetsField("Path", " → ")],
  },
  transformation_chains: {
    title: "Chains of transformations",
    about: "The datasets that end such a chain, of those that end any.",
    none: "No three steps recur in a row. This needs SQL or column lineage.",
    fields: [
      { name: "Steps", value: ({ steps }) => steps?.join(" → ") },
      assetsField("Example", " → "),
    ],
  },
};

const SUPPORT: Field<Pattern>[] = [
  { name: "Counted in", value: ({ basis }) => BASES[basis] },
  {
    name: "Support",
    value: ({ support }) => support,
    show: ({ support, out_of }) => (
      <span className="support">
        <meter value={support} max={out_of} aria-label="Share" />
        <strong>{formatNumber(support)}</strong>
      </span>
    ),
    numeric: true,
  },
  { name: "Out of", value: ({ out_of }) => out_of, numeric: true },
];

export function Patterns({ tabs }: { tabs: ReactNode }) {
  const { params, changed } = useAddress();
  const showsMany = params.has("many");
  return (
    <Sheet title="What recurs" tabs={tabs}>
      <Loaded query={usePatterns(showsMany ? MANY : undefined)} what="the patterns">
        {(mined) => (
          <div className="patterns">
            {foundFirst(mined).map((key) => (
              <Listing
                key={key}
                {...SORTS[key]}
                rows={mined[key]}
                fields={[...SORTS[key].fields, ...SUPPORT]}
              />
            ))}
            {!report && (
              <p className="choices">
                <a className="button" href={changed({ many: showsMany ? undefined : "yes" })}>
                  {showsMany ? "List only the strongest" : `List up to ${MANY} of each`}
                </a>
              </p>
            )}
          </div>
        )}
      </Loaded>
    </Sheet>
  );
}

const foundFirst = (mined: Mined) =>
  (Object.keys(SORTS) as (keyof Mined)[]).sort(
    (a, b) => Math.sign(mined[b].length) - Math.sign(mined[a].length),
  );

function assetsField(name: string, separator = ""): Field<Pattern> {
  return {
    name,
    value: ({ assets }) => assets.map((asset) => asset.name).join(separator),
    show: ({ assets }) =>
      assets.map((asset, index) => (
        <Fragment key={asset.id}>
          {index > 0 && separator}
          <a href={to.lineage(asset.id)}>{asset.name}</a>
        </Fragment>
      )),
  };
}
