"""The process that runs one arm inside a target, and the messages that it exchanges."""
