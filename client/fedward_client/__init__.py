"""The hospital: imaging, labels, training, the outbound gate, prediction and drift."""

import fedward_core  # noqa: F401  (turns telemetry off before Flower is imported)
