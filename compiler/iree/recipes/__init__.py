"""Other ways to compute a model's layers, and the recipes that select them."""
