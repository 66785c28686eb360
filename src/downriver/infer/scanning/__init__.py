"""Reading users' databases and files into `Table`s, each of which can be read again in full."""

from downriver.infer.scanning.opening import Engine
from downriver.infer.scanning.scan import Scan, Selection, scan

__all__ = ["Engine", "Scan", "Selection", "scan"]
