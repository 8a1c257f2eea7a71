"""Exporting evidence, and pruning it."""

import pytest

from fedward.cli import prune as command
from fedward_core.errors import FedwardError, InputError
from fedward_core.protocol.messages import Pruned
from fedward_server.home import CoordinatorHome
from fedward_server.studies.pruning import prune
from fedward_strategies.audit.bundle import export
from fedward_strategies.audit.results import Status
from fedward_strategies.audit.verify import audit
from tests.strategies.audit.rogue import rewrite

RELEASE = {"release.json", "weights.safetensors", "model-card.md"}
LEDGER = {"ledger.jsonl", "ledger.head", "bundle.json"}


def names(folder):
    return {path.name for path in folder.rglob("*") if path.is_file()}


def test_a_default_bundle_gives_no_sum(honest, tmp_path):
    export(honest.coordinator.path, tmp_path / "bundle")
    assert names(tmp_path / "bundle") == LEDGER | RELEASE | {"charter.json"}
    result = audit(tmp_path / "bundle", [honest.site("a").path])
    assert (result.ok, result.checks(Status.NOT_MADE)) == (True, [4, 5, 6])


def test_a_full_bundle_passes_every_check_and_has_no_key(honest, tmp_path):
    export(honest.coordinator.path, tmp_path / "full", full=True)
    export(honest.site("a").path, tmp_path / "site")
    assert len(audit(tmp_path / "full", [tmp_path / "site"]).checks(Status.PASSED)) == 7
    assert names(honest.coordinator.path) - names(tmp_path / "full") == {"signing.pem"}
    assert (tmp_path / "full").stat().st_mode & 0o077 == 0


def test_a_sites_bundle_has_no_key_patient_or_path(copy, honest, tmp_path):
    site = copy.site("a")
    site.splits.write_text("file,patient,split\nscan.dcm,MRN-4711,train\n")
    export(site.path, tmp_path / "bundle")
    assert names(tmp_path / "bundle") == LEDGER | RELEASE
    content = b"".join(p.read_bytes() for p in (tmp_path / "bundle").rglob("*") if p.is_file())
    for secret in (b"PRIVATE KEY", b"MRN-4711", str(honest.path).encode()):
        assert secret not in content


def test_a_link_to_the_key_is_not_followed(copy, tmp_path):
    card = next(copy.coordinator.path.rglob("model-card.md"))
    card.unlink()
    card.symlink_to(copy.coordinator.signing_key)
    with pytest.raises(InputError, match="is a link"):
        export(copy.coordinator.path, tmp_path / "bundle")
    assert not (tmp_path / "bundle").exists()


def test_an_export_overwrites_nothing_and_stays_out_of_the_home(honest, tmp_path):
    home = honest.coordinator.path
    with pytest.raises(InputError, match="already exists"):
        export(home, tmp_path)
    with pytest.raises(InputError, match="never writes"):
        export(home, home / "bundle")
    with pytest.raises(InputError, match="no uploads"):
        export(honest.site("a").path, tmp_path / "bundle", full=True)


def test_pruning_is_recorded_and_leaves_the_replay(copy):
    home = copy.coordinator
    promised = prune(home, dry_run=True)
    assert "a.upload" in names(home.path)
    assert prune(home, "points") == promised != {}
    assert not any(name.endswith((".upload", ".seed")) for name in names(home.path))
    result = audit(home.path, [copy.site("a").path])
    assert (result.ok, result.checks(Status.NOT_MADE)) == (True, [4, 5])
    assert "pruned" in result.verdicts[3].detail
    assert "that sites verified" in result.verdicts[5].detail
    assert prune(home) == {}

    rewrite(home, lambda body: [] if isinstance(body, Pruned) else [body])
    assert audit(home.path).checks(Status.FAILED) == [4]


def test_the_command_deletes_only_when_told_to(copy, capsys):
    command.prune(copy.coordinator.path)
    assert "Add --yes" in capsys.readouterr().out
    assert "a.upload" in names(copy.coordinator.path)
    command.prune(copy.coordinator.path, yes=True)
    assert "a.upload" not in names(copy.coordinator.path)


def test_faulty_evidence_is_not_pruned(copy):
    next(copy.coordinator.path.rglob("a.seed")).write_bytes(bytes(32))
    with pytest.raises(FedwardError, match="fails its audit"):
        prune(copy.coordinator)
    assert "a.upload" in names(copy.coordinator.path)


def test_only_a_coordinators_own_studies_are_pruned(copy):
    with pytest.raises(InputError, match="not a coordinator's home"):
        prune(CoordinatorHome(copy.site("a").path))
    with pytest.raises(InputError, match="No finished study"):
        prune(copy.coordinator, "another")
