import { useAddress } from "../address";
import type { Field } from "../parts/DataTable";
import { to } from "../routes";
import { formatPart } from "../text/numbers";
import { flowKey, type Survey } from "./survey";
import { formatSize } from "./wording";

const MAX_LISTED = 5;

export function shareField<T>(
  name: string,
  value: (row: T) => number | null | undefined,
): Field<T> {
  const show = (row: T) => {
    const share = value(row);
    return share == null ? "–" : formatPart(share);
  };
  return { name, value, show, numeric: true };
}

export function sizeField<T>(name: string, value: (row: T) => number): Field<T> {
  return { name, value, show: (row) => formatSize(value(row)), numeric: true };
}

/** A table's name, which leads to its lineage. */
export function tableField<T>(name: string, survey: Survey, value: (row: T) => string): Field<T> {
  const show = (row: T) => {
    const id = survey.findings.dataset_ids[value(row)];
    return <a href={id && to.lineage(id)}>{value(row)}</a>;
  };
  return { name, value, show };
}

/** Shows the first few, one to a line. A CSV file has them all. */
export function listField<T>(name: string, read: (row: T) => string[], none = ""): Field<T> {
  return {
    name,
    value: (row) => read(row).join(", "),
    show: (row) => <Few names={read(row)} none={none} />,
  };
}

/** Other tables, each of which opens the flow between it and the row's own. */
export function flowsField<T>(
  name: string,
  survey: Survey,
  read: (row: T) => [own: string, others: string[]],
): Field<T> {
  return {
    name,
    value: (row) => read(row)[1].join(", "),
    show: (row) => <FlowLinks survey={survey} own={read(row)[0]} others={read(row)[1]} />,
  };
}

function FlowLinks({ survey, own, others }: { survey: Survey; own: string; others: string[] }) {
  const { changed } = useAddress();
  const linkTo = (other: string) => {
    const flow = survey.between(other, own);
    return flow && changed({ chosen: flowKey(flow) });
  };
  return <Few names={others} linkTo={linkTo} />;
}

type FewProps = { names: string[]; none?: string; linkTo?: (name: string) => string | undefined };

function Few({ names, none, linkTo }: FewProps) {
  if (names.length === 0) return <span className="muted">{none}</span>;
  const item = (name: string) => {
    const href = linkTo?.(name);
    return (
      <li key={name}>
        {href ? (
          <a className="link" href={href}>
            {name}
          </a>
        ) : (
          name
        )}
      </li>
    );
  };
  return (
    <>
      <ul className="few">{names.slice(0, MAX_LISTED).map(item)}</ul>
      {names.length > MAX_LISTED && (
        <details>
          <summary className="muted">{names.length - MAX_LISTED} more</summary>
          <ul className="few">{names.slice(MAX_LISTED).map(item)}</ul>
        </details>
      )}
    </>
  );
}
