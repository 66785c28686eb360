"""Verify candidates on aligned rows, and choose where each table came from."""
