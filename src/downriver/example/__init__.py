"""A small bank whose nightly pipelines really run, for the demo, the docs and the tests.

To add a transformation, put a `.sql` file in its pipeline's folder under `sql/`: what it reads
and writes, and so its place in the night, are taken from the statement. Jobs of other kinds are
listed in `pipelines.py`, and what can go wrong with them in `bank.py`.
"""

from downriver.example.bank import FAULTS, NIGHTS, Fault, run_bank

__all__ = ["FAULTS", "NIGHTS", "Fault", "run_bank"]
