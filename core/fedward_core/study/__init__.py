"""What the parties agree on, and what a study releases."""
