"""What the host and a target say to each other. Both sides import it."""
