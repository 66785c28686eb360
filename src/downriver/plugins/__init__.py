"""The protocols that plug-ins implement, and their discovery by entry point."""
