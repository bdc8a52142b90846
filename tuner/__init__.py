"""Jobs, reading models, targets, measuring, searching and applying tiles."""
