"""Runs networks on the site's images: devices, batches, augmentation and the training loop."""
