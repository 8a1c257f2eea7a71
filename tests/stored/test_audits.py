"""Stored homes and bundles pass their audit, as far as they did when they were written."""

import re

import pytest

SITES = ("north", "east", "south")
AGAINST_SITES = [f"--against=sites/{site}" for site in SITES]
AUDITS = {
    "coordinator": ["coordinator", *AGAINST_SITES, "--release=releases/chdnet"],
    "bundle": ["bundle", *AGAINST_SITES],
    "simulation": ["simulation/coordinator", "--against=simulation/sites/north"],
    **{site: [f"sites/{site}", "--against=coordinator"] for site in SITES},
}


def how_many(check):
    """A check that is made only in part has no other sign of how much it covered."""
    counted = re.search(r"checked: (\d+)", check["detail"])
    return int(counted[1]) if counted else 0


def fingerprints(audit):
    return [study["fingerprints"] for study in audit["studies"]]


@pytest.mark.parametrize("name", AUDITS)
def test_the_audit_passes(name, command, expected):
    now, then = command("audit", *AUDITS[name]), expected(f"audit-{name}")
    assert now["ok"] and not now["findings"]
    checks = {check["check"]: check for check in now["checks"]}
    for check in then["checks"]:
        # 0.1.0 passed check 6 on a pruned study's sums, which nothing but its keeper vouches for.
        is_unproven = check["check"] == 6 and "taken as stored" in check["detail"]
        status = "not made" if is_unproven else check["status"]
        assert checks[check["check"]]["status"] == status
        assert how_many(checks[check["check"]]) >= how_many(check)
    assert fingerprints(now) == fingerprints(then)
    assert now["privacy"] == then["privacy"]


def test_a_bundle_can_still_be_exported(command, tmp_path):
    command("audit", "simulation/coordinator", "--export", tmp_path / "bundle")
    assert command("audit", tmp_path / "bundle", "--against=simulation/sites/north")["ok"]


@pytest.mark.parametrize("folder", ["simulation/coordinator", "simulation/sites/north", "bundle"])
def test_a_changed_byte_of_a_ledger_is_found(folder, command, copy_of, change_a_byte):
    home = copy_of(folder)
    change_a_byte(home / "ledger.jsonl")
    assert 1 in {finding["check"] for finding in command("audit", home, exit_code=1)["findings"]}


def test_a_changed_byte_of_a_sum_is_found_in_every_study(command, copy_of, change_a_byte):
    """So the replay reaches the last stage of every recipe."""
    home = copy_of("coordinator")
    sums = list(home.glob("studies/*/steps/evaluate-0001/sum"))
    for path in sums:
        change_a_byte(path)
    findings = command("audit", home, exit_code=1)["findings"]
    assert len({each["study"] for each in findings if each["stage"] == "evaluate"}) == len(sums)
    assert len(sums) == 12


def test_a_changed_byte_of_an_upload_is_found(command, copy_of, change_a_byte):
    home = copy_of("coordinator")
    change_a_byte(min(home.glob("studies/*/steps/train-0001/east.upload")))
    findings = command("audit", home, exit_code=1)["findings"]
    assert (4, "train") in {(each["check"], each["stage"]) for each in findings}


def test_pruning_removes_the_fine_histograms_and_the_audit_says_what_it_lacks(command, copy_of):
    home = copy_of("coordinator")
    assert len(command("prune", home, "--yes")["bytes"]) == 13
    left = {path.parent.name.partition("-")[0] for path in home.glob("studies/*/steps/*/*")}
    assert "train" in left and not left & {"calibrate", "evaluate"}
    assert {path.name for path in home.glob("studies/*/steps/*/*")} == {"sum"}
    result = command("audit", home, *AGAINST_SITES)
    replay = next(check for check in result["checks"] if check["check"] == 6)
    assert result["ok"] and replay["status"] == "not made"
    assert replay["detail"].count("thresholds, baselines and test figures cannot be checked") == 12
    assert how_many(replay) > 24
    assert command("prune", home, "--yes")["bytes"] == {}
