"""OVERLAP."""

from downriver.sources.versions import read_definitions as read_definitions
