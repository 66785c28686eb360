"""The built-in notifiers: Slack, signed webhooks, and email and the rest through Apprise."""

import base64
import hmac
import html
import re
import time
from contextlib import suppress

import msgspec

from downriver.delivery.sending import post_json, unlogged
from downriver.model.delivery import Alert, AlertType, UndeliveredError
from downriver.model.errors import InputError
from downriver.plugins.extras import needs_extra
from downriver.plugins.notifiers import facts, title
from downriver.sources.http import checked_url

MAX_SLACK_HEADER = 150
MAX_SLACK_SECTION = 3_000
HALF_AN_ENTITY = re.compile(r"&[a-z]*$")
MIN_KEY_BYTES = 24
APPRISE_LOGGERS = ("apprise", "urllib3.connectionpool")
# Apprise does not fold an encoded subject, and mail servers refuse a line over 998 bytes.
MAX_TITLE_BYTES = 240
APPRISE_FAILURE = "Apprise could not deliver it; `apprise -vv -b test URL` says why"
APPRISE_TYPES = {AlertType.OPENED: "failure", AlertType.RECOVERED: "success"}


class UrlSettings(msgspec.Struct, frozen=True):
    url: str
    secret: str = ""
    """What a webhook is signed with. The others need none."""


class SlackNotifier:
    """Posts to an incoming webhook, as https://docs.slack.dev/reference/block-kit describes."""

    Settings = UrlSettings

    def __init__(self, settings: UrlSettings) -> None:
        self._url = checked_url(settings.url)

    def notify(self, alert: Alert, message_id: str) -> None:
        post_json(self._url, msgspec.json.encode(_slack_message(alert)))


class WebhookNotifier:
    """Posts the alert as JSON, signed as https://www.standardwebhooks.com specifies."""

    Settings = UrlSettings

    def __init__(self, settings: UrlSettings) -> None:
        self._url = checked_url(settings.url)
        self._key = _key_in(settings.secret)

    def notify(self, alert: Alert, message_id: str) -> None:
        body, timestamp = msgspec.json.encode(alert), str(int(time.time()))
        digest = hmac.digest(self._key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
        headers = {
            "webhook-id": message_id,
            "webhook-timestamp": timestamp,
            "webhook-signature": f"v1,{base64.b64encode(digest).decode()}",
        }
        post_json(self._url, body, headers)


class AppriseNotifier:
    """Sends to one of Apprise's services."""

    Settings = UrlSettings

    def __init__(self, settings: UrlSettings) -> None:
        try:
            from apprise import Apprise, AppriseAsset
        except ImportError:
            raise InputError(needs_extra("it", "apprise")) from None
        # Without images, which would have readers' clients fetch them from Apprise's site.
        asset = AppriseAsset(
            app_id="Downriver",
            app_desc="Downriver",
            image_url_mask="",
            image_url_logo="",
            async_mode=False,
            http_redirects=False,
        )
        self._services = Apprise(asset=asset)
        with unlogged(*APPRISE_LOGGERS):
            if not self._services.add(settings.url):
                raise InputError("its url is not one that Apprise knows")
        if len(self._services) > 1:
            raise InputError("its url names several services: give each a receiver of its own")

    def notify(self, alert: Alert, message_id: str) -> None:
        lines = [f"{label}: {text}" for label, text in facts(alert)]
        body = "\n".join([*lines, "", alert.link])
        subject = title(alert).encode()[:MAX_TITLE_BYTES].decode(errors="ignore")
        with unlogged(*APPRISE_LOGGERS):
            kind = APPRISE_TYPES.get(alert.type, "info")
            if not self._services.notify(body, subject, kind, body_format="text"):
                raise UndeliveredError(APPRISE_FAILURE)


def _slack_message(alert: Alert) -> dict[str, object]:
    """Lay out an alert with users' words as plain text, where `*`, `_` and `@here` are inert."""
    link = f"<{_escaped(alert.link, MAX_SLACK_SECTION - 30)}|Open in Downriver>"
    sections = [_plain(f"{label}: {text}", MAX_SLACK_SECTION) for label, text in facts(alert)]
    sections.append({"type": "mrkdwn", "text": link, "verbatim": True})
    blocks = [{"type": "header", "text": _plain(title(alert), MAX_SLACK_HEADER)}]
    blocks += [{"type": "section", "text": text} for text in sections]
    notification = _escaped(title(alert), MAX_SLACK_SECTION)
    return {"text": notification, "mrkdwn": False, "unfurl_links": False, "blocks": blocks}


def _plain(text: str, most: int) -> dict[str, object]:
    return {"type": "plain_text", "text": _escaped(text, most), "emoji": False}


def _escaped(text: str, most: int) -> str:
    """Escape and cut text, by UTF-16 units: the stricter reading of Slack's "characters"."""
    escaped = html.escape(text, quote=False)
    units = escaped.encode("utf-16-le")
    if len(units) <= 2 * most:
        return escaped
    return HALF_AN_ENTITY.sub("", units[: 2 * (most - 1)].decode("utf-16-le", "ignore")) + "…"


def _key_in(secret: str) -> bytes:
    encoded = secret.removeprefix("whsec_").rstrip("=")
    with suppress(ValueError):
        key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
        if len(key) >= MIN_KEY_BYTES:
            return key
    raise InputError(
        f"a webhook needs a secret of {MIN_KEY_BYTES} bytes or more in base64, such as "
        '`echo "whsec_$(openssl rand -base64 32)"` makes'
    )
