"""The coordinator: Flower link, secure sums and releases."""
