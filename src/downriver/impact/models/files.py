"""Moved to `downriver.impact.ensemble`."""

from downriver.impact.ensemble import current_model as current_model
from downriver.impact.ensemble import shipped_model as shipped_model
