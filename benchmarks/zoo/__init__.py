"""Real models as their makers ship or export them, with real inputs."""
