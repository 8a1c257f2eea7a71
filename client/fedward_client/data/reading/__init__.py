"""Reads each file once: the image cache, and the decoding processes that fill it."""
