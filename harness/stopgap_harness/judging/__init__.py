"""From a run's results to verdicts, and to what needs action. It only reads records."""
