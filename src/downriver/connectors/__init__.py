"""One module for each database engine, with its driver and its catalog queries."""
