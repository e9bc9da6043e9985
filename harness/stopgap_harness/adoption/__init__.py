"""`stopgap init`: finds a project's patches, and the evidence that it has for them."""
