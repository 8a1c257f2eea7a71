"""A hospital's images and labels, read as they arrive and prepared through one path."""

from fedward_client.data.dataset import Dataset, Example, Skipped
from fedward_client.data.load import listed, load_batch, load_inputs, load_site

__all__ = ["Dataset", "Example", "Skipped", "listed", "load_batch", "load_inputs", "load_site"]
