"""A source for `.flows` files, in which each line is `input -> output`."""

from dataclasses import dataclass
from datetime import UTC, datetime

from downriver.plugins.sources import SourceEvent, rejected


class Flows:
    files_belong_together = False

    @dataclass
    class Settings:
        namespace: str = "acme"

    def __init__(self, settings):
        self.namespace = settings.namespace

    def recognises(self, file):
        return file.suffix == ".flows"

    def read(self, files, options):
        for file in files:
            for number, line in enumerate(file.lines(), 1):
                where, names = f"{file.label}:{number}", [n.strip() for n in line.split("->")]
                if len(names) != 2:
                    yield rejected(where, "expected `input -> output`")
                    continue
                source, target = ({"namespace": self.namespace, "name": name} for name in names)
                event = {
                    "eventTime": datetime.now(UTC).isoformat(),
                    "job": {"namespace": self.namespace, "name": " to ".join(names)},
                    "inputs": [source],
                    "outputs": [target],
                }
                # The file has no times, so the subject keeps a second ingest from logging it again.
                yield SourceEvent(where, event, subject=f"acme {names}")
