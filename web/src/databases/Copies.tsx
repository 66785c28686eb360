import type { Drift, RemovalCandidate, ReplicaGroup } from "../api/schema";
import { Listing } from "../parts/Listing";
import { to } from "../routes";
import { flowsField, listField, sizeField, tableField } from "./fields";
import type { Survey } from "./survey";
import { asSentence, formatDrift } from "./wording";

export function Copies({ survey }: { survey: Survey }) {
  const { redundancy } = survey;
  const { dataset_ids } = survey.findings;
  return (
    <div className="sheet">
      <h2>What is held twice, and what could go</h2>
      <Listing<RemovalCandidate>
        title="Candidates for removal"
        about="Each was compared in full with what its SQL makes. The safest come first."
        none="No table was shown to be safe to remove."
        rows={redundancy.removal_candidates}
        fields={[
          tableField("Table", survey, ({ table }) => table),
          flowsField("Comes from", survey, ({ table, sources }) => [table, sources]),
          {
            name: "Made again by",
            value: ({ sql }) => sql,
            show: ({ sql }) => (
              <details>
                <summary>SQL</summary>
                <pre className="remake">{sql}</pre>
              </details>
            ),
          },
          listField(
            "Read by",
            ({ read_by = [], feeds, usage_known }) => [
              ...new Set([...read_by, ...feeds]),
              ...(usage_known ? [] : ["Who queries it is not known"]),
            ],
            "Nothing seen",
          ),
          sizeField("Size", ({ bytes }) => bytes),
          {
            name: "Try it",
            value: () => null,
            show: ({ table }) =>
              dataset_ids[table] && (
                <a className="link whole" href={to.changeOf(dataset_ids[table])}>
                  What if?
                </a>
              ),
          },
        ]}
      />
      <Listing<RemovalCandidate>
        title="Not offered"
        about="Each looks as if it could go, but that was not shown."
        none="No other table mostly repeats the rest."
        rows={redundancy.not_offered}
        fields={[
          tableField("Table", survey, ({ table }) => table),
          flowsField("Much like", survey, ({ table, sources }) => [table, sources]),
          { name: "Why not", value: ({ why }) => asSentence(why) },
          sizeField("Size", ({ bytes }) => bytes),
        ]}
      />
      <Listing<Drift>
        title="Copies that have drifted"
        about="Each no longer agrees with its source."
        none={`No copy was seen to differ${redundancy.sampled.length > 0 ? " in the samples" : ""}.`}
        rows={redundancy.drifted}
        fields={[
          tableField("Copy", survey, ({ table }) => table),
          flowsField("Of", survey, ({ table, source }) => [table, [source]]),
          { name: "How", value: formatDrift },
        ]}
      />
      <Listing<ReplicaGroup>
        title="Replica groups"
        about="Tables that hold much the same rows and columns."
        none="No two tables hold much the same rows and columns."
        rows={redundancy.groups}
        fields={[
          tableField("Original", survey, ({ original }) => original),
          flowsField("Copies", survey, ({ original, tables }) => [
            original,
            tables.filter((table) => table !== original),
          ]),
          {
            name: "Why it is the original",
            value: ({ certain, why }) => asSentence(certain ? why : `it may not be: ${why}`),
          },
          sizeField("Repeated", ({ redundant_bytes }) => redundant_bytes),
        ]}
      />
    </div>
  );
}
