"""The federated mathematics, both halves side by side. No sockets."""
