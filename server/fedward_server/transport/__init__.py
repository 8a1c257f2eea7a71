"""HTTPS and the embedded Flower SuperLink."""
