"""The bodies of OpenLineage's two routes."""

from starlette.responses import Response
from starlette.types import Scope

from downriver.model.errors import InputError
from downriver.server.bodies import decode_body
from downriver.server.intake import Taken
from downriver.server.limits import LONGEST_BATCH, check_batch
from downriver.server.permissions import BATCH, ONE_EVENT
from downriver.server.responses import as_json
from downriver.sources.intake import prepare
from downriver.store.scrubbing import Scrubber

DONE = Response(status_code=200)
ALL_DONE = Response(status_code=204)


def read_one(scrubber: Scrubber, text: bytes, _: Scope) -> Taken:
    event = decode_body(text)
    if isinstance(event, list):
        raise InputError(f"this route takes one event; send an array to {BATCH}")
    return [prepare(event, scrubber)], DONE


def read_batch(scrubber: Scrubber, text: bytes, _: Scope) -> Taken:
    events = decode_body(text)
    if not isinstance(events, list):
        raise InputError(f"this route takes an array; send one event to {ONE_EVENT}")
    check_batch(len(events), LONGEST_BATCH, "events")
    entries, failed = [], []
    for index, event in enumerate(events):
        try:
            entries.append(prepare(event, scrubber))
        except InputError as error:
            failed.append({"index": index, "reason": str(error), "retriable": False})
    if not failed:
        return entries, ALL_DONE
    summary = {
        "received": len(events),
        "successful": len(entries),
        "failed": len(failed),
        "retriable": 0,
        "non_retriable": len(failed),
    }
    report = {"status": "partial_success", "summary": summary, "failed_events": failed}
    return entries, as_json(report)
