"""A real federation on one machine: the deployed code, separate processes, TLS, secure sums."""
