"""From a file to the pixels that a model sees. The decoders run in worker processes only."""
