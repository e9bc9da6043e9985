"""`stopgap hunt`: looks for faults by comparing paths that must give the same reply."""
