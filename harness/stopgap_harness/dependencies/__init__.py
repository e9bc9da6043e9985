"""A project's own environment: what it requires, resolved for a Mac and installed here."""
