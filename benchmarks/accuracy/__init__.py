"""How good the default model's answers are, on the public tasks."""
