"""Moved to `exploring`."""

from downriver.lineage.exploring import GraphView, recent_changes

__all__ = ["GraphView", "recent_changes"]
