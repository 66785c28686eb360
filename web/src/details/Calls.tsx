import type { ParameterSummary, TransformationProfile } from "../api/schema";
import { ListSection, Row } from "../parts/Section";
import { count } from "../text/numbers";

const MAX_VALUES = 3;

/** The functions that a job calls, their parameters, and the types that it handles. */
export function Calls({ profile }: { profile: TransformationProfile }) {
  return (
    <>
      <Tally title="Functions" counts={profile.functions} noun="call" />
      <ListSection title="Parameters" items={Object.entries(profile.parameters)} first={5}>
        {([place, summary]) => (
          <Row aside={<code>{latestValues(summary)}</code>}>
            <code>{place}</code>
          </Row>
        )}
      </ListSection>
      <Tally title="Types" counts={profile.types} noun="use" />
    </>
  );
}

type TallyProps = { title: string; counts: Record<string, number>; noun: string };

function Tally({ title, counts, noun }: TallyProps) {
  const commonestFirst = Object.entries(counts).sort(([, a], [, b]) => b - a);
  return (
    <ListSection title={title} items={commonestFirst} first={5}>
      {([name, times]) => (
        <Row aside={count(times, noun)}>
          <code>{name}</code>
        </Row>
      )}
    </ListSection>
  );
}

function latestValues({ values }: ParameterSummary): string {
  const latest = values.slice(0, MAX_VALUES).map(({ value }) => String(value));
  return [...latest, ...(values.length > MAX_VALUES ? ["…"] : [])].join(", ");
}
