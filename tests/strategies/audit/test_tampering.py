"""Changing, removing or reordering stored evidence fails the audit."""

import json
import os
from contextlib import contextmanager

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedward_core.protocol.ledger import head_file
from fedward_core.protocol.messages import Received, Summed
from fedward_strategies.audit.results import COORDINATOR, Status
from fedward_strategies.audit.verify import audit
from tests.strategies.audit.rogue import SHORT_STUDY, found, rewrite


def evidence(home):
    """Every file of a coordinator's home but its key; a site's ledger and release."""
    pattern = "studies/**/*" if home.name == "coordinator" else "studies/*/release/*"
    return sorted(path for path in (*home.glob("ledger.*"), *home.glob(pattern)) if path.is_file())


@contextmanager
def replaced(path, content):
    original = path.read_bytes()
    path.unlink() if content is None else path.write_bytes(content)
    try:
        yield
    finally:
        path.write_bytes(original)


def means_the_same(path, content):
    """An indented JSON file is evidence by its values, not by its spaces."""
    try:
        return path.suffix == ".json" and json.loads(content) == json.loads(path.read_bytes())
    except ValueError:
        return False


@pytest.fixture(params=["coordinator", "sites/b"])
def home(request, copy):
    assert audit(copy.path / request.param).ok
    return copy.path / request.param


def test_every_file_is_missed(home):
    steps = len(list(home.glob("studies/*/steps/*/")))
    assert len(evidence(home)) == (7 + 7 * steps if home.name == "coordinator" else 5)
    for path in evidence(home):
        with replaced(path, None):
            assert not audit(home).ok, path


def test_a_changed_byte_in_any_kind_of_file_is_found(home):
    kinds = {}
    for path in evidence(home):
        kinds.setdefault(path.suffix if "steps" in path.parts else path.name, []).append(path)

    @settings(max_examples=8)
    @given(st.randoms(use_true_random=True))
    def change_each_kind(chance):
        for paths in kinds.values():
            path = chance.choice(paths)
            content = bytearray(path.read_bytes())
            content[chance.randrange(len(content))] ^= 1 << chance.randrange(8)
            if not means_the_same(path, content):
                with replaced(path, content):
                    assert not audit(home).ok, path

    change_each_kind()


def test_lines_removed_swapped_repeated_or_cut_off_are_found(home):
    ledger = home / "ledger.jsonl"
    lines = ledger.read_bytes().splitlines(keepends=True)

    @settings(max_examples=10)
    @given(st.lists(st.integers(0, len(lines) - 1), min_size=2, max_size=2, unique=True))
    def edit(numbers):
        i, j = sorted(numbers)
        for edited in (
            lines[:j] + lines[j + 1 :],
            [*lines[:i], lines[j], *lines[i + 1 : j], lines[i], *lines[j + 1 :]],
            lines[: j + 1] + lines[j:],
            lines[:j],
        ):
            with replaced(ledger, b"".join(edited)):
                assert audit(home).checks(Status.FAILED)[0] == 1

    edit()
    for edited in (lines[:-1], [*lines, b"x"], [*lines[:-1], lines[-1][:-1]]):
        with replaced(ledger, b"".join(edited)):
            assert audit(home).checks(Status.FAILED)[0] == 1


def test_nothing_passes_on_a_broken_ledger(copy):
    ledger = copy.coordinator.ledger
    ledger.write_bytes(ledger.read_bytes().replace(b'"milliseconds":', b'"milliseconds":1', 1))
    result = audit(copy.coordinator.path, [copy.site("a").path])
    assert result.checks(Status.NOT_MADE) == [2, 3, 4, 5, 6, 7]
    assert found(result) == {(1, COORDINATOR, "count-0001")}


def test_swapped_uploads_are_found_although_their_sum_is_the_same(copy):
    a, b = (next(copy.coordinator.path.rglob(f"train-0002/{site}.upload")) for site in "ab")
    contents = a.read_bytes(), b.read_bytes()
    with replaced(a, contents[1]), replaced(b, contents[0]):
        result = audit(copy.coordinator.path)
    assert found(result) == {(4, COORDINATOR, "train-0002")}
    assert "a.upload" in result.findings[0].detail


@pytest.mark.parametrize("name", ["a.upload", "charter.json", "release.json", "ledger.jsonl"])
def test_a_pipe_or_a_vast_file_is_refused_unread(copy, name):
    home = copy.coordinator.path
    path = next(home.rglob(name))
    os.truncate(path, 2**36)
    assert not audit(home).ok
    path.unlink()
    os.mkfifo(path)
    assert not audit(home).ok


def test_a_ledger_signed_anew_fails_against_a_site(copy):
    def later(body):
        return [body.model_copy(update={"milliseconds": 0}) if isinstance(body, Summed) else body]

    rewrite(copy.coordinator, later)
    for pair in ((copy.coordinator, copy.site("a")), (copy.site("a"), copy.coordinator)):
        result = audit(pair[0].path, [pair[1].path])
        assert {f.party for f in result.findings if f.check == 7} == {COORDINATOR}


def test_a_site_that_signs_its_ledger_anew_fails_against_the_coordinator(copy):
    def hear_open_twice(body):
        is_open = isinstance(body, Received) and body.message.body.kind == "open"
        return [body, body] if is_open else [body]

    rewrite(copy.site("c"), hear_open_twice)
    result = audit(copy.coordinator.path, [copy.site("c").path])
    assert {(f.check, f.party) for f in result.findings} == {(7, "c")}


@pytest.mark.parametrize("party", [COORDINATOR, "a"])
def test_a_ledger_cut_short_with_care_fails_only_against_a_witness(copy, party):
    cut, witness = copy.coordinator, copy.site("a")
    if party == "a":
        cut, witness = witness, cut
    lines = cut.ledger.read_bytes().splitlines(keepends=True)
    cut.ledger.write_bytes(b"".join(lines[: len(lines) // 2]))
    head_file(cut.ledger).unlink()
    next(cut.path.rglob("release.json")).unlink()
    assert audit(cut.path).ok
    for first, second in ((cut, witness), (witness, cut)):
        (finding,) = audit(first.path, [second.path]).findings
        assert (finding.check, finding.party) == (7, party) and finding.step
        assert "cut short" in finding.detail


def test_a_whole_forged_federation_fails_against_a_real_site(honest, make_federation):
    forged = make_federation(study=SHORT_STUDY)
    forged.run()
    result = audit(forged.output.coordinator.path, [honest.site("a").path])
    assert result.checks(Status.FAILED) == [7]
