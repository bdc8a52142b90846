"""One tuning run: read the model, choose its recipe, search, check."""
