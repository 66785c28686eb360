"""Runs of the bank, and ways to look into them."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from downriver.example import Fault, run_bank, warehouse

SUNDAY = date(2025, 3, 9)


@dataclass(frozen=True)
class History:
    folder: Path
    nights: list[list[dict]]

    @classmethod
    def run(cls, folder: Path, nights: int, faults: Sequence[Fault] = ()) -> "History":
        return cls(folder, list(run_bank(folder, nights=nights, last_night=SUNDAY, faults=faults)))

    def events(self, event_type: str, night: int = -1) -> dict[str, dict]:
        """One night's events of a type, by job name."""
        return {e["job"]["name"]: e for e in self.nights[night] if e["eventType"] == event_type}

    def rows_written(self, job: str, night: int = -1) -> int:
        [output] = self.events("COMPLETE", night)[job]["outputs"]
        return output["outputFacets"]["outputStatistics"]["rowCount"]

    def statements(self, night: int = -1) -> dict[str, str]:
        facets = {job: e["job"]["facets"] for job, e in self.events("START", night).items()}
        return {job: found["sql"]["query"] for job, found in facets.items() if "sql" in found}

    def downstream_of(self, job: str) -> set[str]:
        """The job's own output, and every dataset made from it."""
        reached: set[str] = set()
        for name, event in self.events("START").items():
            if name == job or reached & names(event, "inputs"):
                reached |= names(event, "outputs")
        return reached

    def query(self, sql: str) -> list[tuple]:
        with warehouse.connect(self.folder) as database:
            return database.execute(sql).fetchall()


def names(event: dict, side: str) -> set[str]:
    return {dataset["name"] for dataset in event.get(side, [])}
