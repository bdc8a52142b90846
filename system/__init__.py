"""Child processes, locks, files and the host."""
