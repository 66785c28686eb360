import type { ModelScores, Scores } from "../api/schema";
import { Badge } from "../parts/Badge";
import { DataTable, type Field } from "../parts/DataTable";
import { inWords } from "../text/names";
import { formatModel, formatPercent, MEASURES, type Measure } from "./scores";

const TOO_FEW = "Too few to judge";

const rulesAmong = (models: ModelScores[]) => models.find(({ model }) => model === "rules");

type OverallProps = { models: ModelScores[]; weights: Record<string, number> };

/** A row for each model, and a column for each measure. */
export function Overall({ models, weights }: OverallProps) {
  const measures = (Object.keys(MEASURES) as Measure[]).map((measure) =>
    scoreField<ModelScores>(MEASURES[measure].name, measure, ({ overall }) => [
      overall,
      rulesAmong(models)?.overall,
    ]),
  );
  return (
    <DataTable
      name="each model"
      rows={models}
      fields={[
        nameField("Model", ({ model, overall }: ModelScores) => [formatModel(model), overall]),
        {
          name: "Weight",
          value: ({ model }) => weights[model],
          show: ({ model }) => model !== "combined" && formatPercent(weights[model] ?? 0),
          numeric: true,
        },
        ...measures,
      ]}
    />
  );
}

type GroupProps = {
  name: string;
  by: "by_asset_type" | "by_change_kind";
  models: ModelScores[];
  measure: Measure;
};

/** A row for each group, and a column for each model. */
export function ByGroup({ name, by, models, measure }: GroupProps) {
  type Group = [string, Scores];
  const groups = Object.entries(rulesAmong(models)?.[by] ?? {});
  return (
    <DataTable
      name={`${MEASURES[measure].name} by ${name.toLowerCase()}`}
      rows={groups}
      fields={[
        nameField(name, ([group, scores]: Group) => [inWords(group), scores]),
        { name: "Pairs", value: ([, { pairs }]) => pairs, numeric: true },
        ...models.map((one) =>
          scoreField<Group>(formatModel(one.model), measure, ([group, rules]) => [
            one[by][group],
            rules,
          ]),
        ),
      ]}
    />
  );
}

function nameField<T>(name: string, read: (row: T) => [string, Scores]): Field<T> {
  return {
    name,
    value(row) {
      const [text, { enough }] = read(row);
      return enough ? text : `${text} (${TOO_FEW.toLowerCase()})`;
    },
    show(row) {
      const [text, { enough }] = read(row);
      return (
        <span className="with-icon">
          {text} {!enough && <Badge tone="risk">{TOO_FEW}</Badge>}
        </span>
      );
    },
  };
}

type Beside<T> = (row: T) => [own?: Scores, rules?: Scores];

function scoreField<T>(name: string, measure: Measure, read: Beside<T>): Field<T> {
  return {
    name,
    numeric: true,
    value: (row) => read(row)[0]?.[measure],
    show(row) {
      const [own, rules] = read(row);
      const score = own?.[measure];
      // A difference means nothing where there is too little to judge.
      const floor = own?.enough ? rules?.[measure] : null;
      const gain = score == null || floor == null ? 0 : Math.round((score - floor) * 1000) / 1000;
      return (
        <span className="score">
          {score?.toFixed(3) ?? "–"}
          <small data-tone={gain > 0 ? "good" : "risk"}>
            {gain !== 0 && `${gain > 0 ? "+" : "−"}${Math.abs(gain).toFixed(3)}`}
          </small>
        </span>
      );
    },
  };
}
