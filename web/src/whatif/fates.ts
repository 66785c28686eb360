import type { AssetImpact } from "../api/schema";
import type { Mark } from "../graph/picture";

export type Fate = "fails" | "changes" | "unlikely" | "unaffected";

/** Worst first. */
export const FATES: Record<Fate, Mark> = {
  fails: { tone: "fault", word: "Fails", meaning: "It will probably not be made at all" },
  changes: {
    tone: "risk",
    word: "Changes",
    meaning: "It will probably be made, and differ",
  },
  unlikely: {
    tone: "plain",
    word: "Unlikely",
    meaning: "The change can reach it, but will probably leave it as it is",
  },
  unaffected: {
    tone: "good",
    word: "Unaffected",
    meaning: "The rules find no way for the change to reach it",
  },
};

export const fateOf = ({ outcome, reachable }: AssetImpact): Fate =>
  outcome === "may_change" || (outcome === "unaffected" && reachable) ? "unlikely" : outcome;
