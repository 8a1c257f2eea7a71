"""What leaves a site, seen from the coordinator's disk."""

import numpy as np
import pytest

from fedward_client.protocol.gate import _permitted
from fedward_client.runtime.status import Status
from fedward_core.errors import FedwardError
from fedward_core.protocol.ledger import read_ledger
from fedward_core.protocol.messages import Code, Step
from fedward_core.training.site import Update
from fedward_server.protocol.session import SiteRefused
from fedward_strategies.secure_sum.averaging import noisy_ring
from fedward_strategies.secure_sum.fixed_point import decode
from tests.support import in_process


def everything_at_coordinator(federation):
    files = federation.output.coordinator.path.rglob("*")
    return b"".join(path.read_bytes() for path in files if path.is_file())


def test_a_recorded_upload_is_uncorrelated_with_the_update(make_federation, monkeypatch):
    size = 120_000
    tensor = in_process.LAYOUT.tensors[0].model_copy(update={"shape": (size,)})
    monkeypatch.setattr(
        in_process, "LAYOUT", in_process.LAYOUT.model_copy(update={"tensors": (tensor,)})
    )
    federation = make_federation(study=in_process.STUDY.model_copy(update={"rounds": 1}))
    # The same large update everywhere: the easiest one to see through a weak mask.
    update = np.random.default_rng(0).uniform(-3, 3, size).astype(np.float32)
    for work in federation.work.values():
        work.train = lambda loss, round_number: Update(update.copy(), 0.0)
    federation.run()

    def correlation(path):
        ring = noisy_ring(in_process.LAYOUT)
        values = decode(ring, np.fromfile(path, "<u4"), segment=len(ring.segments) - 1)
        return np.corrcoef(values, update)[0, 1]

    files = federation.output.coordinator.study(federation.charter.digest())
    assert correlation(files.total(Step(stage="train"))) > 0.9
    for site in "abc":
        assert abs(correlation(files.upload(Step(stage="train"), site))) < 6 / np.sqrt(size)


def test_an_exception_leaves_as_a_code_and_its_text_stays_at_home(make_federation):
    federation = make_federation()

    def fail(loss, round_number):
        raise OSError("cannot read /pacs/Synthetic_Name_1970.dcm")

    federation.work["b"].train = fail
    with pytest.raises(SiteRefused) as raised:
        federation.run()
    home = federation.output.site("b")
    assert (raised.value.site, raised.value.code) == ("b", Code.SITE_FAULT)
    assert "Synthetic_Name" in Status.load(home.status).fault
    assert "Synthetic_Name" not in str(raised.value) + home.ledger.read_text()
    assert b"Synthetic_Name" not in everything_at_coordinator(federation)


def test_a_site_whose_training_diverged_withholds_its_update(make_federation):
    federation = make_federation()
    federation.work["a"].points["train"][0, 0] = np.nan
    with pytest.raises(FedwardError, match="lower 'learning_rate'"):
        federation.run()
    assert "withheld" in Status.load(federation.output.site("a").status).fault


def test_every_packet_that_left_is_in_the_sites_ledger(make_federation):
    federation = make_federation()
    left = []

    def intercept(site, packet, answer):
        reply = answer(packet)
        left.extend([reply.header] if site == "a" else [])
        return reply

    federation.intercept = intercept
    federation.run()
    ledger = read_ledger(federation.output.site("a").ledger)
    assert left == [m.canonical() for m in ledger if m.body.kind not in ("received", "approved")]


def test_no_unmasked_vector_outlives_its_step(make_federation):
    federation = make_federation()
    federation.run()
    steps = federation.output.site("a").study(federation.charter.digest()).steps
    assert {path.suffix for path in steps.iterdir()} == {".json", ".key"}


@pytest.mark.parametrize("answer", [np.zeros(3), {"patients": 3}, "text", b"bytes"])
def test_the_gate_lets_out_protocol_answers_only(answer):
    with pytest.raises(TypeError):
        _permitted(answer)
