"""fedward is an ordinary Flower app, and its site speaks Flower's own wire protocol."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from fedward_core.files import sha256
from tests.end_to_end.flower import contract_apps
from tests.support.stock_flower import stock_flower


def test_the_apps_run_on_a_stock_superlink_beside_a_stock_supernode_and_ours(federation, tmp_path):
    with stock_flower(tmp_path) as flower:
        nodes = {"a": flower.add_supernode("a", "index=0"), "b": flower.register(tmp_path / "b")}
        federation.start("b", app=contract_apps.client, address=flower.address)
        replies = flower.run(Path(contract_apps.__file__), {"nodes": json.dumps(nodes)}, 240)
    assert replies == [
        {"a": ["A", sha256(payload)], "b": ["B", sha256(payload)]}
        for payload in (contract_apps.PAYLOAD[::-1], b"")
    ]


@pytest.mark.parametrize(
    "module",
    [
        "fedward_server.transport.superlink",
        "fedward_client.transport.supernode",
        "fedward_core.transport.flower_records",
    ],
)
def test_telemetry_is_off_by_the_time_flower_reads_the_setting(module):
    script = f"import {module}, flwr.supercore.telemetry as t; print(t.FLWR_TELEMETRY_ENABLED)"
    environment = {name: value for name, value in os.environ.items() if "FLWR" not in name}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == b"0\n"
