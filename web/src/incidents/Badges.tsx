import { BellOff, Check, ChevronDown, ChevronsUp, Equal, Eye, Flame } from "lucide-react";
import type { Incident, Resolution, Severity } from "../api/schema";
import type { Mark } from "../graph/picture";
import { Badge } from "../parts/Badge";

export const SEVERITIES: Record<Severity, Mark> = {
  critical: { tone: "fault", word: "Critical", icon: Flame },
  high: { tone: "fault", word: "High", icon: ChevronsUp },
  medium: { tone: "risk", word: "Medium", icon: Equal },
  low: { tone: "plain", word: "Low", icon: ChevronDown },
};

const RESOLUTIONS: Record<Resolution, string> = {
  accepted: "Accepted as expected",
  closed: "Closed by a person",
  superseded: "Replaced by another fault",
  unmeasured: "No longer measured",
  settled: "Settled at a new level",
  recovered: "Recovered",
  withdrawn: "Withdrawn",
};

export function SeverityBadge({ severity }: { severity: Severity }) {
  const { tone, word, icon } = SEVERITIES[severity];
  return (
    <Badge tone={tone} icon={icon}>
      {word}
    </Badge>
  );
}

/** Its severity, and whatever has been decided about it. */
export function Badges({ incident }: { incident: Incident }) {
  const { severity, status, resolution, silenced_until } = incident;
  return (
    <>
      <SeverityBadge severity={severity} />
      {status === "acknowledged" && (
        <Badge tone="accent" icon={Eye}>
          Acknowledged
        </Badge>
      )}
      {resolution && (
        <Badge tone={resolution === "recovered" ? "good" : "plain"} icon={Check}>
          {RESOLUTIONS[resolution]}
        </Badge>
      )}
      {silenced_until && status !== "resolved" && <Badge icon={BellOff}>Silenced</Badge>}
    </>
  );
}
