"""Check SQL against the known schemas, by the rules of the engine that will run it."""
