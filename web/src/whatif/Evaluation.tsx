import type { ReactNode } from "react";
import { useAddress } from "../address";
import type { Evaluation as Evaluated, Split } from "../api/schema";
import { Loaded } from "../parts/Loaded";
import { Section } from "../parts/Section";
import { Segments } from "../parts/Segments";
import { formatTime } from "../parts/Time";
import { count, formatNumber } from "../text/numbers";
import { Calibration } from "./Calibration";
import { useEvaluation } from "./queries";
import { ByGroup, Overall } from "./ScoreTables";
import { Sheet } from "./Sheet";
import { MEASURES, type Measure } from "./scores";

const HELD_OUT: Record<Split["by"], string> = {
  change: "Each change was scored by models that had not seen it.",
  time: "The latest changes were scored by models that had seen only earlier ones.",
  pipeline: "Each pipeline was scored by models that had seen only the others.",
};

export function Evaluation({ tabs }: { tabs: ReactNode }) {
  const { params, changed } = useAddress();
  return (
    <Sheet title="How well impact is predicted" tabs={tabs}>
      <Loaded query={useEvaluation()} what="the evaluation">
        {(evaluation) => {
          const { splits, weights } = evaluation;
          const split = splits.find(({ by }) => by === params.get("split")) ?? splits[0];
          const options = splits.map(({ by }) => ({
            name: `Split by ${by}`,
            href: changed({ split: by }),
            current: by === split?.by,
          }));
          return (
            <div className="evaluation">
              <Provenance evaluation={evaluation} />
              {splits.length > 1 && <Segments label="Split" options={options} />}
              {split ? (
                <Results split={split} weights={weights} />
              ) : (
                <p>There were too few changes to hold any out, so there is nothing to judge by.</p>
              )}
            </div>
          );
        }}
      </Loaded>
    </Sheet>
  );
}

function Provenance({ evaluation }: { evaluation: Evaluated }) {
  const { source, time, changes, adopted, notes } = evaluation;
  const learned = count(changes, "change");
  return (
    <header>
      <h2>{source === "shipped" ? "The model that ships with Downriver" : "Your own model"}</h2>
      {source === "shipped" ? (
        <p>
          It learned from {learned}, none of them yours. <code>downriver train</code> fits one to
          your own history, and shows its scores here.
        </p>
      ) : (
        <p>
          It was trained{time && ` on ${formatTime(time)}`}, and learned from {learned}.{" "}
          {adopted ? "It is in use." : "It did not beat the one before it, which stays in use."}
        </p>
      )}
      {notes.map((note) => (
        <p key={note} className="muted">
          {note}
        </p>
      ))}
    </header>
  );
}

function Results({ split, weights }: { split: Split; weights: Evaluated["weights"] }) {
  const { params, changed } = useAddress();
  const { by, changes, models, calibration } = split;
  const measures = Object.keys(MEASURES) as Measure[];
  const measure = measures.find((one) => one === params.get("measure")) ?? "f1";
  const { pairs = 0, affected = 0 } = models[0]?.overall ?? {};
  const options = measures.map((one) => ({
    name: MEASURES[one].name,
    href: changed({ measure: one }),
    current: one === measure,
  }));
  return (
    <>
      <Section title="Each model beside the rules">
        <p className="muted">
          {HELD_OUT[by]} {count(changes, "change")} gave {count(pairs, "pair")} of a change and an
          asset, of which {formatNumber(affected)} were affected. A small figure is the difference
          from the rules. Predictions come from the combined model, which mixes the others by
          weight.
        </p>
        <Overall models={models} weights={weights} />
      </Section>
      <Section title="By asset type and kind of change">
        <div className="with-icon">
          <Segments label="Measure" options={options} />
          <p className="muted">{MEASURES[measure].meaning}</p>
        </div>
        <ByGroup name="Asset type" by="by_asset_type" models={models} measure={measure} />
        <ByGroup name="Kind of change" by="by_change_kind" models={models} measure={measure} />
      </Section>
      {calibration.length > 0 && <Calibration bins={calibration} />}
    </>
  );
}
