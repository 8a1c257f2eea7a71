"""An honest run always passes, and a check that could not be made never does."""

import contextlib
import random

import pytest

from fedward_core.errors import InputError
from fedward_core.protocol.ledger import parse_message
from fedward_strategies.audit.overview import overviews
from fedward_strategies.audit.report import html
from fedward_strategies.audit.results import Status
from fedward_strategies.audit.verify import audit
from tests.strategies.audit.rogue import SHORT_STUDY
from tests.support.in_process import patients


class PowerCut(Exception):
    pass


def audit_all(output, sites="abc"):
    """The coordinator's audit against every site, once each site's own has found no fault."""
    homes = [output.site(name).path for name in sites]
    assert audit(homes[0], homes[1:]).findings == ()
    result = audit(output.coordinator.path, homes)
    assert result.findings == ()
    return result


def test_all_seven_checks_pass_with_every_record(honest):
    assert audit_all(honest).checks(Status.PASSED) == [1, 2, 3, 4, 5, 6, 7]


def test_a_record_alone_is_not_compared(honest):
    assert audit(honest.coordinator.path).checks(Status.NOT_MADE) == [7]


def test_a_site_cannot_recompute_the_sums(honest):
    result = audit(honest.site("a").path, [honest.coordinator.path])
    assert (result.ok, result.checks(Status.NOT_MADE)) == (True, [4, 5, 6])


@pytest.mark.parametrize("seed", range(2))
def test_restarts_and_resumes_pass_at_every_stop(make_federation, seed):
    federation = make_federation(study=SHORT_STUDY)
    chance = random.Random(seed)

    def unreliable(site, packet, answer):
        if chance.random() < 0.15:
            federation.restart(site)
        reply = answer(packet)
        if chance.random() < 0.05:
            raise PowerCut
        return reply

    federation.intercept = unreliable
    stops = 0
    while True:
        with contextlib.suppress(PowerCut):
            federation.run()
            break
        stops += 1
        assert audit(federation.output.coordinator.path).findings == ()
    result = audit_all(federation.output)
    assert not result.checks(Status.NOT_MADE)
    assert stops and sum(row.void_attempts for row in overviews(result.record)[0].steps)


def test_the_report_names_the_site_that_dropped_out(make_federation):
    federation = make_federation(study=SHORT_STUDY)

    def restart_once(site, packet, answer):
        body = parse_message(packet.header).body
        if (site, body.kind) == ("b", "mask") and body.context.attempt == 1:
            federation.restart(site)
        return answer(packet)

    federation.intercept = restart_once
    federation.run()
    result = audit_all(federation.output)
    assert {row.void_attempts for row in overviews(result.record)[0].steps} <= {1, 2}
    assert "refused by b: attempt-not-live" in html(result)


def test_a_site_without_data_for_a_stage_is_shown_outside_its_cohort(make_federation):
    sites = {"a": patients(), "b": patients(), "c": patients(), "d": patients(test=0)}
    federation = make_federation(sites=sites, study=SHORT_STUDY)
    federation.run()
    last = overviews(audit_all(federation.output, "dabc").record)[0].steps[-1]
    assert (last.stage, last.cohort, last.sites["d"]) == ("evaluate", 3, "no data")


def test_a_study_that_stopped_for_too_few_patients_is_unfinished(make_federation):
    federation = make_federation(sites={name: patients(calibration=2) for name in "abc"})
    with pytest.raises(InputError):
        federation.run()
    result = audit_all(federation.output)
    assert result.checks(Status.NOT_MADE) == [6]
    assert "Too few patients" in result.verdicts[5].detail


def test_half_a_line_from_a_crash_is_no_fault(copy):
    ledger = copy.coordinator.ledger
    content = ledger.read_bytes()
    ledger.write_bytes(content + content[:100])
    assert audit(copy.coordinator.path).ok
