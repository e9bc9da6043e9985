"""Code that several patches use."""
