"""The built-in connectors: one module for each engine, with its driver and catalog queries."""
