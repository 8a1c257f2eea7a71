"""The coordinator: Flower link, secure sums and releases."""

import fedward_core  # noqa: F401  (turns telemetry off before Flower is imported)
