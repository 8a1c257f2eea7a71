"""From a sheet or class folders to the label of each file."""
