"""Submitting, queueing and running studies."""
