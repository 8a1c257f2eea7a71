"""What every party shares: studies, identities, messages, ledgers and releases."""

import os

VERSION = "0.2.0"

# Every fedward package imports this one first, so these hold before a dependency reads them.
os.environ.update(
    FLWR_TELEMETRY_ENABLED="0",
    FLWR_DISABLE_UPDATE_CHECK="1",
    FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_UPDATE_CHECK="1",
    ORT_DISABLE_TELEMETRY="1",
)
