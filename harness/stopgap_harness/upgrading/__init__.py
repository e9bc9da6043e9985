"""The work of `stopgap upgrade`."""
