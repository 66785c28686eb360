"""Slack's incoming webhooks: https://docs.slack.dev/reference/block-kit."""

import html
import re

import msgspec

from downriver.delivery.notifiers.base import facts, title
from downriver.delivery.sending import post_json
from downriver.model.delivery import Alert
from downriver.model.settings import Receiver
from downriver.sources.http import checked_url

LONGEST_HEADER = 150
LONGEST_SECTION = 3_000
HALF_AN_ENTITY = re.compile(r"&[a-z]*$")


class SlackNotifier:
    def __init__(self, receiver: Receiver) -> None:
        self._url = checked_url(receiver.url)

    def notify(self, alert: Alert, message_id: str) -> None:
        post_json(self._url, msgspec.json.encode(_message(alert)))


def _message(alert: Alert) -> dict[str, object]:
    """Users' text goes only into plain text, where `*`, `_` and `@here` mean nothing."""
    link = f"<{_escaped(alert.link, LONGEST_SECTION - 30)}|Open in Downriver>"
    blocks = [
        {"type": "header", "text": _plain(title(alert), LONGEST_HEADER)},
        *(
            {"type": "section", "text": _plain(f"{label}: {text}", LONGEST_SECTION)}
            for label, text in facts(alert)
        ),
        {"type": "section", "text": {"type": "mrkdwn", "text": link, "verbatim": True}},
    ]
    notification = _escaped(title(alert), LONGEST_SECTION)
    return {"text": notification, "mrkdwn": False, "unfurl_links": False, "blocks": blocks}


def _plain(text: str, most: int) -> dict[str, object]:
    return {"type": "plain_text", "text": _escaped(text, most), "emoji": False}


def _escaped(text: str, most: int) -> str:
    """Measured in UTF-16 units, the stricter reading of Slack's "characters"."""
    escaped = html.escape(text, quote=False)
    units = escaped.encode("utf-16-le")
    if len(units) <= 2 * most:
        return escaped
    return HALF_AN_ENTITY.sub("", units[: 2 * (most - 1)].decode("utf-16-le", "ignore")) + "…"
