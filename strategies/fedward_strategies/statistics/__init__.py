"""Tasks, conformal sets and metrics. Nothing here imports PyTorch."""
