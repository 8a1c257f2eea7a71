"""Federated learning for hospitals."""
