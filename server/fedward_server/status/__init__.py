"""The coordinator's status page."""
