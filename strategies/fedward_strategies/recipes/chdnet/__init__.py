"""Congenital heart disease on echo: a diagnosis, its uncertainty, key frames and boxes."""
