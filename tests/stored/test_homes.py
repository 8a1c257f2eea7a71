"""Stored homes show what they hold, and their work goes on. Nothing here depends on the date."""

import pytest

NORTH = "sites/north"


def only(record, *keys):
    return {key: record[key] for key in keys}


def assert_same_findings(now, then):
    exact = ("study_id", "is_member", "verdict", "patients", "reference_patients", "repeated")
    assert only(now, *exact) == only(then, *exact)
    assert now["p_value"] == pytest.approx(then["p_value"], abs=0.02)
    assert now["effect_size"] == pytest.approx(then["effect_size"], rel=1e-2, abs=1e-3)
    assert now["federation"]["grade"] == then["federation"]["grade"]
    assert now["budget"]["planned"] == then["budget"]["planned"]


def looks_in(home):
    return {path: path.read_bytes() for path in home.glob("studies/*/drift/looks/*.json")}


def test_the_federation_is_listed(command, expected):
    now = command("federation", "list", "--home", "coordinator")
    keys = ("name", "address", "fingerprint", "certificate_expires", "sites")
    assert only(now, *keys) == only(expected("federation-list"), *keys)


def test_the_studies_are_listed(command, expected):
    now = command("study", "status", "--home", "coordinator")["studies"]
    keys = ("id", "charter", "name", "state", "sites", "rounds", "rounds_done", "recalibrates")
    keys += ("launched", "training_losses", "validation_losses", "release")
    then = expected("study-status")["studies"]
    assert [only(study, *keys) for study in now] == [only(study, *keys) for study in then]


def test_the_unfinished_study_stays_readable(command):
    study = command("study", "status", "unfinished", "--home", "coordinator")
    assert study["state"] == "stopped" and study["release"] is None
    assert 0 < study["rounds_done"] < study["rounds"]
    terms = command("site", "approve", "unfinished", "--show", "--home", NORTH)
    assert terms["hash"] == study["charter"]


def test_a_release_is_copied_out_as_it_was_stored(stored, command, tmp_path):
    command("study", "release", "frozen", "--home", "coordinator", "--out", tmp_path / "out")
    for path in (stored / "releases" / "frozen").iterdir():
        assert (tmp_path / "out" / path.name).read_bytes() == path.read_bytes()


@pytest.mark.parametrize("site", ["north", "east", "south"])
def test_a_sites_status(site, command, expected):
    now = command("site", "status", "--home", f"sites/{site}")
    then = expected(f"site-status-{site}")
    keys = ("site", "fingerprint", "federation", "address", "coordinator_fingerprint", "paused")
    assert only(now, *keys) == only(then, *keys)
    studies = [[only(s, "name", "hash", "state") for s in each["studies"]] for each in (now, then)]
    assert studies[0] == studies[1]


def test_a_sites_policy(command, expected):
    assert command("site", "policy", "--home", NORTH).items() >= expected("policy").items()


def test_the_letters_of_enrolment_are_still_accepted(command, copy_of, expected, tmp_path):
    federation = expected("federation-list")
    known = f"--fingerprint={federation['fingerprint']}"
    to = ("--home", tmp_path / "west", "--out", tmp_path / "request.json")
    command("site", "join", "letters/west.invitation.json", known, *to)

    known = f"--fingerprint={federation['sites']['north']['fingerprint']}"
    home = copy_of("coordinator")
    admitted = command("federation", "admit", "letters/north.request.json", known, "--home", home)
    assert only(admitted, "standing", "changed") == {"standing": "admitted", "changed": False}


def test_the_drift_history_goes_on(command, copy_of, expected):
    home = copy_of(NORTH)
    earlier = looks_in(home)
    assert len(earlier) == 2

    again = command("drift", "data/north/month-2", "--home", home, "--study", "frozen")
    assert_same_findings(again, expected("drift-month-2"))
    assert again["repeated"] and again["budget"]["looks"] == 2

    further = command("drift", "data/north/month-3", "--home", home, "--study", "frozen")
    assert_same_findings(further, expected("drift-month-3"))
    assert len(looks_in(home)) == 3 and looks_in(home).items() >= earlier.items()


def test_a_newcomer_checks_for_drift(command, copy_of, expected):
    now = command("drift", "data/north/month-3", "--home", copy_of("newcomer"))
    assert_same_findings(now, expected("drift-newcomer"))


def test_withdrawals_hold_and_reach_the_stored_cache(command, copy_of):
    home = copy_of(NORTH)
    erased = command("site", "withdraw", "SYNTHETIC-0-8", "--home", home)
    assert erased["cached_images"] == 1 and erased["studies"]

    findings = command("drift", "data/north/stills", "--home", home, "--study", "frozen")
    assert [each["reason"] for each in findings["skipped"]] == ["withdrawn"] * 2
    assert findings["patients_left_out"] + findings["patients"] == 148


def test_the_unfinished_study_is_not_approved_again(command, copy_of):
    study = command("study", "status", "unfinished", "--home", "coordinator")
    approval = ("--hash", study["charter"], "--data", "data/north/stills", "--home", copy_of(NORTH))
    assert "launch it again" in str(command("site", "approve", *approval, exit_code=1))
