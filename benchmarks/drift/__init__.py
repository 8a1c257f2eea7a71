"""How well the drift tests find real changes."""
