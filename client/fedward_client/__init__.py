"""The hospital: imaging, labels, training, the outbound gate, prediction and drift."""
