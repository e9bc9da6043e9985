"""The facts that a command gathers, as they are stored. Nothing here does any work."""
