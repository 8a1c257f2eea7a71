"""fedward is an ordinary Flower app, and its site speaks Flower's own wire protocol."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from fedward_client.runtime.study_work import StudyWork
from fedward_core.files import sha256
from fedward_core.study.release import read_release
from fedward_server.studies.submit import submit
from fedward_strategies.audit.results import Check, Status
from tests.end_to_end.flower import contract_apps
from tests.end_to_end.flower.federation import Federation
from tests.support.served import Served
from tests.support.small_study import STUDY, write_pictures
from tests.support.stock_flower import stock_flower


@pytest.fixture(scope="module")
def on_stock_flower(tmp_path_factory):
    """One run of the bundle on a stock SuperLink. Returns the echoes, the homes and the study's id.

    A stock SuperNode starts a process for each message, which would lose a secure sum's masking
    key between two messages. So it only echoes, and the study's sites are fedward's own nodes.
    """
    folder = tmp_path_factory.mktemp("stock")
    with ExitStack() as cleanup:
        flower = cleanup.enter_context(stock_flower(folder))
        ours, homes = Federation(folder, cleanup), Served(folder / "homes")
        cleanup.callback(homes.close)
        nodes = {"stock": flower.add_supernode("stock", "index=0")}
        nodes["ours"] = flower.register(folder / "b")
        ours.start("b", app=contract_apps.client, address=flower.address)

        request = submit(homes.home, STUDY.model_copy(update={"rounds": 2, "patience": 0}))
        data = {name: write_pictures(folder / f"data-{name}", ord(name), 40) for name in "abc"}
        homes.approve_pictures(request, data)
        for name in data:
            shutil.copy(flower.tls.authority, homes.site(name).authority)
            nodes[name] = flower.register(homes.site(name).node_key)
        homes.start(data, StudyWork, flower.address)

        config = {"nodes": json.dumps(nodes), "charter": request.charter}
        config |= {"home": str(homes.home.path), "release": str(homes.output.release)}
        replies = flower.run(Path(contract_apps.__file__), config, 480)
    return replies, homes, request.id


def test_the_apps_run_on_a_stock_superlink_beside_a_stock_supernode_and_ours(on_stock_flower):
    assert on_stock_flower[0] == [
        {name: [name.upper(), sha256(payload)] for name in contract_apps.ECHOING}
        for payload in (contract_apps.PAYLOAD[::-1], b"")
    ]


def test_a_two_round_study_passes_through_a_stock_superlink(on_stock_flower):
    _, homes, id_ = on_stock_flower
    manifest = read_release(homes.output.release).manifest
    assert manifest.weights != manifest.charter.initial_weights
    sums = {path.parent.name for path in homes.home.study(id_).path.glob("steps/*/sum")}
    assert {"train-0001", "train-0002"} <= sums
    assert all(homes.site(name).study(id_).manifest() == manifest for name in "abc")
    assert homes.audited("abc").checks(Status.PASSED) == list(Check)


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
