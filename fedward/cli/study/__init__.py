"""The `fedward study` commands."""
