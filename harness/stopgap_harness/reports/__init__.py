"""Findings as JSON, Markdown and terminal text."""
