import clsx from "clsx";
import { ArrowLeft, ArrowRight, ChevronDown, ChevronUp } from "lucide-react";
import type { MouseEvent } from "react";
import { Badge } from "../parts/Badge";
import { KindIcon } from "../parts/KindIcon";
import { formatNumber } from "../text/numbers";
import type { Card, Row } from "./picture";
import { subtitleOf, titleOf } from "./sketch";

/** Everything in it is a link, so the keyboard and "open in a new tab" work as elsewhere. */
export function CardNode({ card }: { card: Card }) {
  const { name, mark, emphasis, rows, toggle } = card;
  const states = [card.struck && "dropped", mark?.word, emphasis?.word].filter(Boolean);
  return (
    <div
      className={clsx("node card", { faded: card.faded, chosen: card.chosen })}
      data-tone={mark?.tone}
    >
      {card.isGroup && <span className="frame behind" />}
      <span className={clsx("frame", { emphasised: emphasis })} data-rim={emphasis?.tone} />
      <More card={card} way="upstream" />
      <div className="head">
        <a
          href={card.href}
          title={name}
          aria-current={card.chosen}
          data-emphasis={emphasis?.word}
          draggable={false}
        >
          <KindIcon kind={card.kind} />
          <span className="lines">
            <small className="one-line">{subtitleOf(card)}</small>
            <strong className={clsx("one-line", { struck: card.struck })}>{titleOf(card)}</strong>
          </span>
          <span className="unseen">{states.join(", ")}</span>
        </a>
        {toggle && (
          <a
            className="toggle"
            href={toggle.href}
            aria-label={`Columns of ${name}`}
            aria-expanded={toggle.isOpen}
            title={toggle.isOpen ? "Hide its columns" : "Show its columns"}
            data-on-screen-only
          >
            {toggle.isOpen ? <ChevronUp /> : <ChevronDown />}
          </a>
        )}
      </div>
      {rows && (
        <ul className="rows" aria-label={`Columns of ${name}`}>
          {rows.map((row) => (
            <RowItem key={row.name} row={row} />
          ))}
        </ul>
      )}
      <More card={card} way="downstream" />
      {mark && (
        <Badge tone={mark.tone} icon={mark.icon}>
          {mark.word}
        </Badge>
      )}
    </div>
  );
}

function RowItem({ row: { name, note, href, lit, aside } }: { row: Row }) {
  return (
    <li className={clsx({ lit, aside })}>
      <a href={href} title={note ? `${name} ${note}` : name} aria-current={lit} draggable={false}>
        <span className="one-line">{name}</span>
        {note && <small className="one-line">{note}</small>}
      </a>
    </li>
  );
}

function More({ card, way }: { card: Card; way: "upstream" | "downstream" }) {
  const more = card.more?.[way];
  if (!more) return null;
  return (
    <a className={`more ${way}`} href={more.href} title={`Show more ${way}`} onClick={stay}>
      {way === "upstream" && <ArrowLeft />}
      {`+${formatNumber(more.count)}`}
      <span className="unseen">{` more ${way} of ${card.name}`}</span>
      {way === "downstream" && <ArrowRight />}
    </a>
  );
}

/** The link goes once all is shown, and the keyboard's place would go with it. */
function stay({ currentTarget }: MouseEvent<HTMLElement>) {
  currentTarget.parentElement
    ?.querySelector<HTMLElement>(".head a")
    ?.focus({ preventScroll: true });
}
