"""The HTTP API, the fleet and the dashboard."""
