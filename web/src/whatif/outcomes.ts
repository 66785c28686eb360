import type { Outcome } from "../api/schema";
import type { Mark } from "../graph/picture";

/** Worst first. */
export const OUTCOMES: Record<Outcome, Mark> = {
  fails: { tone: "fault", word: "Fails", meaning: "It will probably not be made at all" },
  changes: {
    tone: "risk",
    word: "Changes",
    meaning: "It will probably be made, and differ",
  },
  may_change: {
    tone: "plain",
    word: "May change",
    meaning: "The change can reach it, and only running it would tell",
  },
  unaffected: {
    tone: "good",
    word: "Unaffected",
    meaning: "The rules show that the change cannot reach it",
  },
};
