"""Email and many other services, through Apprise's URLs."""

from downriver.delivery.notifiers.base import facts, title
from downriver.delivery.sending import UndeliveredError, unlogged
from downriver.model.delivery import Alert, AlertType
from downriver.model.errors import InputError
from downriver.model.settings import Receiver
from downriver.plugins.extras import needs_extra

LOGGERS = ("apprise", "urllib3.connectionpool")
# Apprise does not fold an encoded subject, and mail servers refuse a line over 998 bytes.
TITLE_BYTES = 240
TYPES = {
    AlertType.OPENED: "failure",
    AlertType.RECOVERED: "success",
    AlertType.CLOSED: "info",
    AlertType.TEST: "info",
}


class AppriseNotifier:
    def __init__(self, receiver: Receiver) -> None:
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
        with unlogged(*LOGGERS):
            if not self._services.add(receiver.url):
                raise InputError("its url is not one that Apprise knows")
        if len(self._services) > 1:
            raise InputError("its url names several services: give each a receiver of its own")

    def notify(self, alert: Alert, message_id: str) -> None:
        lines = [f"{label}: {text}" for label, text in facts(alert)]
        with unlogged(*LOGGERS):
            is_sent = self._services.notify(
                "\n".join([*lines, "", alert.link]),
                title(alert).encode()[:TITLE_BYTES].decode(errors="ignore"),
                TYPES[alert.type],
                body_format="text",
            )
        if not is_sent:
            raise UndeliveredError(
                "Apprise could not deliver it; `apprise -vv -b test URL` says why"
            )
