"""A user's own project: its `[tool.stopgap]` table, its patches and its scenarios."""
