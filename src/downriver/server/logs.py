"""The server's log as JSON, one object a line, on stderr."""

import json
import logging
from datetime import UTC, datetime

from downriver.redaction import redact_text


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": redact_text(record.getMessage().strip()),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["exception"] = redact_text(self.formatException(record.exc_info))
        return json.dumps(line)


def log_as_json() -> None:
    """Libraries' warnings too, so that every line can be parsed."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("downriver").setLevel(logging.INFO)
