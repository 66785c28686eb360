"""Webhooks, signed as https://www.standardwebhooks.com specifies."""

import base64
import hmac
import time
from contextlib import suppress

import msgspec

from downriver.delivery.sending import post_json
from downriver.model.delivery import Alert
from downriver.model.errors import InputError
from downriver.model.settings import Receiver
from downriver.sources.http import checked_url

SHORTEST_KEY = 24


class WebhookNotifier:
    def __init__(self, receiver: Receiver) -> None:
        self._url = checked_url(receiver.url)
        self._key = _key_in(receiver.secret)

    def notify(self, alert: Alert, message_id: str) -> None:
        body, timestamp = msgspec.json.encode(alert), str(int(time.time()))
        digest = hmac.digest(self._key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
        headers = {
            "webhook-id": message_id,
            "webhook-timestamp": timestamp,
            "webhook-signature": f"v1,{base64.b64encode(digest).decode()}",
        }
        post_json(self._url, body, headers)


def _key_in(secret: str) -> bytes:
    encoded = secret.removeprefix("whsec_").rstrip("=")
    with suppress(ValueError):
        key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
        if len(key) >= SHORTEST_KEY:
            return key
    raise InputError(
        f"a webhook needs a secret of {SHORTEST_KEY} bytes or more in base64, such as "
        '`echo "whsec_$(openssl rand -base64 32)"` makes'
    )
