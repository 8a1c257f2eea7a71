"""Packets as Flower records."""
