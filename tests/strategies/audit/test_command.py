"""`fedward audit`, as an auditor runs it."""

import json
import subprocess
import sys
from contextlib import closing

import pytest

from fedward_core.protocol.identity import fingerprint
from fedward_core.protocol.ledger import Ledger
from fedward_strategies.audit.report import html
from fedward_strategies.audit.verify import audit
from tests.strategies.audit.rogue import SHORT_STUDY, Rogue
from tests.support.command import fedward


def contents(folder):
    return {path: path.stat().st_mtime_ns for path in (folder, *folder.rglob("*"))}


def test_a_home_in_use_is_audited_and_left_untouched(copy, tmp_path):
    home, site = copy.coordinator, copy.site("a")
    with closing(Ledger(home.ledger, home.identity())):
        before = contents(copy.path)
        result = fedward(
            *("audit", home.path, "--against", site.path, "--release", copy.release, "--json"),
            *("--root", fingerprint(home.identity().public_key).upper()),
            *("--site", f"a={fingerprint(site.identity().public_key)}"),
            *("--report", tmp_path / "audit.html", "--export", tmp_path / "bundle"),
        )
    printed = json.loads(result.stdout)
    assert (result.returncode, printed["ok"], printed["complete"]) == (0, True, True)
    assert printed["findings"] == []
    assert (
        [sent["kind"] for sent in printed["sent"]["a"]].count("upload")
        == len(printed["studies"][0]["steps"])
        > 0
    )
    assert contents(copy.path) == before
    assert "All 7 checks passed" in (tmp_path / "audit.html").read_text()
    assert audit(tmp_path / "bundle").ok


def test_a_failure_exits_one_and_names_study_round_party_and_check(copy):
    next(copy.coordinator.path.rglob("train-0002/b.seed")).write_bytes(bytes(32))
    result = fedward("audit", copy.coordinator.path, "--json")
    printed = json.loads(result.stdout)
    (finding,) = printed["findings"]
    assert (result.returncode, printed["ok"]) == (1, False)
    assert (finding["check"], finding["stage"], finding["round"]) == (4, "train", 2)
    assert (finding["study"][:6], finding["party"]) == ("points", "the coordinator")
    assert "b.seed" in finding["detail"]


def test_another_fingerprint_or_release_fails(copy):
    (copy.release / "model-card.md").write_text("Certified.")
    result = audit(copy.site("a").path, fingerprints={"b": "00", "z": "00"}, release=copy.release)
    assert [finding.check for finding in result.findings] == [1, 1, 6]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["{out}"], "no ledger to audit"),
        (["{out}/coordinator", "--against", "{out}/coordinator"], "same party"),
        (["{out}/coordinator", "--root", "1234"], "not a fingerprint"),
        (["{out}/coordinator", "--report", "{out}/coordinator/audit.html"], "never writes"),
    ],
)
def test_bad_input_exits_two_with_a_remedy(honest, arguments, cause):
    result = fedward("audit", *(argument.format(out=honest.path) for argument in arguments))
    assert result.returncode == 2
    assert cause in result.stderr and "Traceback" not in result.stderr


def test_a_hostile_study_name_stays_text(make_federation):
    name = "<script>x</script>\x1b[2J"
    federation = make_federation(study=SHORT_STUDY.model_copy(update={"name": name}))
    Rogue(federation).ledger.close()
    page = html(audit(federation.output.coordinator.path))
    assert "&lt;script&gt;" in page and "<script>" not in page
    assert r"</script>\x1b[2J" in fedward("audit", federation.output.coordinator.path).stdout


def test_an_audit_needs_no_key_torch_or_flower(copy):
    copy.coordinator.signing_key.unlink()
    program = (
        "import sys, pathlib; from fedward_strategies.audit.verify import audit; "
        "print(audit(pathlib.Path(sys.argv[1])).ok, {'torch', 'flwr'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, copy.coordinator.path])
    assert printed.strip() == b"True set()"


def test_the_demo_passes_all_seven_checks(demo):
    against = [word for site in (demo / "sites").iterdir() for word in ("--against", site)]
    result = fedward("audit", demo / "coordinator", *against, "--release", demo / "release")
    assert result.returncode == 0
    assert "No fault found. Checks passed: 1, 2, 3, 4, 5, 6, 7." in result.stdout
