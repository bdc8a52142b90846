"""From a user's file to a self-contained module."""
