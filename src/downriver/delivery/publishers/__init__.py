"""The built-in publishers."""
