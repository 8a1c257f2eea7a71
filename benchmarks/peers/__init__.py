"""The other systems and plain scripts that fedward is timed against."""
