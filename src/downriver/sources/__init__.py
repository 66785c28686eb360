"""The built-in sources, which turn files, URLs and watched programs into OpenLineage events."""
