"""Reads files of OpenLineage events."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from downriver.model.errors import InputError
from downriver.plugins.sources import ReadOptions, SourceEvent, SourceItem
from downriver.sources.files import InputFile
from downriver.sources.json_values import Located, decode_json, read_values

EVENT_KEY = re.compile(r'"(?:eventTime|eventType|_?schemaURL|runId)"\s*:')
STARTS_A_VALUE = re.compile(r"^\s*[\[{]", re.MULTILINE)
LINES_SUFFIXES = (".jsonl", ".ndjson")


class OpenLineageFiles:
    """Takes any JSON that no other source wants, so that each bad event is explained."""

    files_belong_together = False

    def recognises(self, file: InputFile) -> bool:
        is_json = file.suffix in (".json", *LINES_SUFFIXES) or STARTS_A_VALUE.match(file.head)
        if is_json and file.folder is None:
            return True
        return bool(EVENT_KEY.search(file.head) and STARTS_A_VALUE.search(file.head))

    def read(self, files: Sequence[InputFile], options: ReadOptions) -> Iterator[SourceItem]:
        for file in files:
            for item in read_values(file, raw=True):
                yield SourceEvent(item.where, item.value) if isinstance(item, Located) else item


class OpenLineageLines(OpenLineageFiles):
    """Takes the usual file, whose first line is a whole event, before other readers are loaded."""

    def recognises(self, file: InputFile) -> bool:
        # Any other file in a folder may belong to a dbt project.
        if file.folder is None or file.suffix in LINES_SUFFIXES:
            with suppress(InputError):
                first = decode_json(file.head.partition("\n")[0])
                return isinstance(first, dict) and "eventTime" in first and "producer" in first
        return False
