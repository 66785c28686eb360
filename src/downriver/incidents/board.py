from typing import Any  # TEMP

IncidentBoard: Any = None
