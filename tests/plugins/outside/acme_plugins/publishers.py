"""A publisher that appends the subject of each payload to a text file."""

from dataclasses import dataclass
from pathlib import Path

from downriver.plugins.publishers import Connect, Payload, Publisher


class Inventory(Publisher):
    @dataclass
    class Settings:
        path: str

    def __init__(self, connect: Connect, settings: Settings) -> None:
        self._path = Path(settings.path)

    def publish(self, payload: Payload) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            print(payload.content.subject, file=file)
