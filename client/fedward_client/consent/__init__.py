"""Joining a federation, approving a study and withdrawing a patient."""
