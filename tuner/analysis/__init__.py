"""How time depends on tiles: estimates, sweeps, and measurements made elsewhere."""
