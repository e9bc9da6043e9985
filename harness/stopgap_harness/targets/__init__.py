"""From the name of what to test to a ready interpreter."""
