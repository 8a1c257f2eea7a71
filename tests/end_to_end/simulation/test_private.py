"""A differentially private study, from the study file to the audit."""

import json

from tests.end_to_end.simulation.folders import STUDY, write_study
from tests.support.command import fedward


def test_a_private_study_says_what_it_covers_and_the_audit_shows_what_it_spent(tmp_path):
    arguments, out = write_study(tmp_path), tmp_path / "out"
    # Under a smaller epsilon, the count's noise would often hide these few patients.
    lines = STUDY.splitlines()[:6]
    (tmp_path / "study.yaml").write_text("\n".join([*lines, "epsilon: 50", "rounds: 2"]))
    result = fedward(*arguments, "--json")
    assert result.returncode == 0, result.stderr
    assert {each["training_loss"] for each in json.loads(result.stdout)["rounds"]} == {None}
    assert "Not covered" in (out / "release" / "model-card.md").read_text()
    spent = {"epsilon": 50, "delta": 1e-5, "private_studies": 1, "other_studies": 0}
    for home, sites in ((out / "coordinator", "abc"), (out / "sites" / "b", "b")):
        audit = json.loads(fedward("audit", home, "--json", "--report", tmp_path / "a.html").stdout)
        assert audit["ok"]
        assert audit["privacy"] == dict.fromkeys(sites, spent)
        assert "Differential privacy" in (tmp_path / "a.html").read_text()
