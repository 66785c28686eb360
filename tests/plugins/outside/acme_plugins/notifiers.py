"""A notifier that appends each alert to a text file."""

from dataclasses import dataclass
from pathlib import Path

from downriver.model.delivery import Alert, UndeliveredError
from downriver.plugins.notifiers import facts, title


class Logbook:
    @dataclass
    class Settings:
        path: str

    def __init__(self, settings: Settings) -> None:
        self._path = Path(settings.path)

    def notify(self, alert: Alert, message_id: str) -> None:
        lines = [title(alert), *(f"{label}: {text}" for label, text in facts(alert)), alert.link]
        try:
            with self._path.open("a", encoding="utf-8") as file:
                print(*lines, sep="\n", file=file)
        except OSError as error:
            raise UndeliveredError(f"its file cannot be written: {error.strerror}") from None
