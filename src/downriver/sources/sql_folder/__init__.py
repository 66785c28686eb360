"""Read folders of SQL files."""
