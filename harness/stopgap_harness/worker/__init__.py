"""The process that runs scenarios, a hunt or a benchmark inside a target."""
