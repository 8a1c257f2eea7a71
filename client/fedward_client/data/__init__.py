"""A hospital's images and labels, read as they arrive and prepared through one path."""
