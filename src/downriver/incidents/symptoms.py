from typing import Any  # TEMP

read_symptoms: Any = None
