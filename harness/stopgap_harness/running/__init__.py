"""Runs jobs in targets: one supervisor for time-outs, crashes and Ctrl-C."""
