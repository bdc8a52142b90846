"""Apple silicon's performance cores."""
