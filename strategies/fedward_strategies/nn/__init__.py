"""The network that every recipe extends."""
