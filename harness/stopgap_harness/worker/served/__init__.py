"""Runs a project's own server, and watches it from inside."""
