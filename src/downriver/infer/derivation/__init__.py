"""From what aligned rows show to where each table came from."""
