"""The former home of `Script`."""

from downriver.impact.diff.canonical import Script

__all__ = ["Script"]
