"""The machine that the host runs on: processes, files, the terminal."""
