"""One site's fault stops the study with a true account, and a site that fell behind catches up."""

import errno
import os

import numpy as np
import pytest

from fedward_core.errors import FedwardError
from fedward_core.protocol.ledger import parse_message
from fedward_core.protocol.messages import Behind, Code, Refusal
from fedward_server.protocol import catch_up
from fedward_server.protocol.session import SiteRefused
from fedward_strategies.audit.verify import audit
from fedward_strategies.secure_sum.fixed_point import Part
from fedward_strategies.statistics.coarse import LENGTH
from tests.strategies.audit.rogue import FOUR_SITES, SHORT_STUDY


def spoil(federation, site, step, change):
    """`change(vector)` has the last word on the site's vector for one step."""
    work, honest = federation.work[site], federation.work[site].vector
    work.vector = lambda request, state: (change if str(request.step) == step else list)(
        honest(request, state)
    )


def test_garbage_within_the_rings_range_in_the_last_round(make_federation):
    federation = make_federation(study=SHORT_STUDY)

    def small(vector):
        return [Part(vector[0].values / 100, vector[0].share), *vector[1:]]

    def garbage(vector):
        return [Part(np.full_like(vector[0].values, 15), vector[0].share), *vector[1:]]

    for site, change in zip("abc", (small, small, garbage), strict=True):
        spoil(federation, site, "train-0002", change)
    with pytest.raises(SiteRefused, match=r"stopped for good.*implausible-sum"):
        federation.run()
    assert not federation.output.release.exists()


@pytest.mark.parametrize("kind", ["more patients than counted", "negative"])
def test_histograms_that_no_patients_could_give(make_federation, kind):
    federation = make_federation(study=SHORT_STUDY)

    def garbage(vector):
        rows = vector[0].values.reshape(-1, LENGTH).copy()
        rows[:, 0] += 1500
        if kind == "negative":
            rows[:, -2] -= 1500
        else:
            rows[:, -1] += 1500
        return [Part(rows)]

    spoil(federation, "c", "calibrate-0001", garbage)
    with pytest.raises(FedwardError, match="no patients could give"):
        federation.run()


def test_labels_that_disagree_stop_even_a_study_that_could_do_without_the_site(make_federation):
    federation = make_federation(sites=FOUR_SITES, study=SHORT_STUDY, quorum=3)

    def disagree(vector):
        raise Refusal(Code.LABELS_DISAGREE, "The class 'a' is ranked backwards.")

    honest = federation.work["d"].vector
    spoil(federation, "d", "train-0002", disagree)
    for _ in ("at first", "when resumed"):
        with pytest.raises(SiteRefused, match=r"labels disagree.*site d") as stopped:
            federation.run()
        assert stopped.value.exit_code == 1 and "backwards" not in str(stopped.value)
        federation.work["d"].vector = honest
        federation.restart("d")


@pytest.mark.parametrize("full_for", ["the vector", "the ledger too"])
def test_a_full_disk_is_reported_as_that_and_the_study_resumes(make_federation, full_for):
    federation = make_federation(study=SHORT_STUDY)

    def no_room(*arguments, **options):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def intercept(site, packet, answer):
        with pytest.MonkeyPatch.context() as patch:
            if site == "b" and b'"stage":"train"' in packet.header:
                if full_for == "the vector":
                    patch.setattr("fedward_client.protocol.secure_sum.write_atomic", no_room)
                else:
                    patch.setattr(os, "fsync", no_room)
            return answer(packet)

    honest, federation.intercept = federation.intercept, intercept
    with pytest.raises(SiteRefused, match="The disk of the site b is full"):
        federation.run()
    federation.intercept = honest
    federation.run()
    assert audit(federation.output.coordinator.path, [federation.output.site("b").path]).ok


def test_a_site_that_restarts_at_the_end_replays_every_sum_in_parts(make_federation, monkeypatch):
    monkeypatch.setattr(catch_up, "MAX_STEPS", 4)
    federation, replayed = make_federation(study=SHORT_STUDY), []

    def intercept(site, packet, answer):
        if site == "b" and b'"kind":"close"' in packet.header and not replayed:
            federation.restart("b")
        reply = answer(packet)
        if isinstance(body := parse_message(reply.header).body, Behind):
            replayed.append(body.steps)
        return reply

    federation.intercept = intercept
    sums = federation.run().sums
    assert replayed == [None, *range(4, len(sums), 4)]
    assert len(federation.work["b"].requests) == len(sums)
    assert audit(federation.output.coordinator.path, [federation.output.site("b").path]).ok
