"""The Celery runner and its workers."""
