"""HTTPS and the Flower SuperNode."""
