"""The one vocabulary of secrets and personal values, and what is stored in their place.

Secrets are removed. Other values stay in clear if they are plainly parameters, and else become
keyed hashes. SQL and events are redacted with these parts, in `sql.redaction` and
`store.scrubbing`.
"""

from downriver.redaction.errors import redact_error
from downriver.redaction.hashing import UNKEYED, Hasher, as_hash
from downriver.redaction.parameters import is_plain, redact_parameter
from downriver.redaction.personal import has_personal_value, is_personal_name
from downriver.redaction.secrets import REMOVED, is_secret_name, without_login, without_secrets
from downriver.redaction.text import redact_command, redact_name, redact_text

__all__ = [
    "REMOVED",
    "UNKEYED",
    "Hasher",
    "as_hash",
    "has_personal_value",
    "is_personal_name",
    "is_plain",
    "is_secret_name",
    "redact_command",
    "redact_error",
    "redact_name",
    "redact_parameter",
    "redact_text",
    "without_login",
    "without_secrets",
]
