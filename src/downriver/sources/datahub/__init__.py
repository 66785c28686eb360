"""DataHub's exports, and its URNs."""
