"""Learning from few labels: a mixed-attention ResNet, and a semi-supervised loss."""
