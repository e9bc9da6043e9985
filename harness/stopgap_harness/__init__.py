"""The `stopgap` command. docs/architecture.md has a map of its parts."""
