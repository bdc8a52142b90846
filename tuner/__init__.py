"""What to try and how it went. A run starts in `tuning/run.py`."""
