"""Whatever the bytes, a parser gives a verified value or a clean refusal."""

import json
from contextlib import closing, suppress

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

from fedward_core.errors import FedwardError, InputError
from fedward_core.files import sha256
from fedward_core.protocol.identity import Identity
from fedward_core.protocol.ledger import MAX_DEPTH, BrokenLedger, Ledger, parse_message, read_ledger
from fedward_core.protocol.messages import Code, Compute, Received, Refusal
from fedward_core.study.release import (
    MANIFEST_FILE,
    MODEL_CARD_FILE,
    RELEASE_FILES,
    WEIGHTS_FILE,
    SignedManifest,
    read_release,
    verified_release,
)
from fedward_core.transport.packet import MAX_HEADER_BYTES, Packet
from fedward_strategies.audit.report import as_json, html
from fedward_strategies.audit.verify import audit
from tests.strategies.audit.rogue import SHORT_STUDY, rewrite
from tests.support.in_process import Federation

ODD_VALUES = [
    *(None, True, "", "\ud800", "\0", "../..", "0" * 64, "a" * 300, [], {}, [[]], {"kind": "open"}),
    *(0, 1, 2, -1, 2**64, 10**400, 0.5, -0.0, 1e308, float("nan"), float("inf")),
]
chances = st.randoms(use_true_random=True)


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    with closing(Federation(tmp_path_factory.mktemp("fuzz"), study=SHORT_STUDY)) as federation:
        federation.run()
    return federation.output


def with_odd_value(value, chance):
    """One part of a JSON value replaced, dropped or added."""
    if not isinstance(value, dict | list) or not value or chance.random() < 0.05:
        return chance.choice(ODD_VALUES)
    changed = value.copy()
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if (roll := chance.random()) < 0.05:
        del changed[key]
    else:
        is_new = roll < 0.1 and isinstance(value, dict)
        changed["other" if is_new else key] = with_odd_value(value[key], chance)
    return changed


def with_odd_bytes(content, chance):
    start = chance.randrange(len(content))
    end = start + chance.choice([0, 1, 1, 8, len(content)])
    inserted = chance.choice([b"", chance.randbytes(1), chance.randbytes(9), b"[" * 999, b"\n"])
    return content[:start] + inserted + content[end:]


def mutated(content, chance):
    if chance.random() < 0.5:
        return with_odd_bytes(content, chance)
    value = with_odd_value(json.loads(content), chance)
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def test_messages(output):
    lines = output.coordinator.ledger.read_bytes().splitlines()

    @settings(max_examples=600)
    @given(chances)
    def fuzz(chance):
        line = chance.choice(lines)
        text = mutated(line, chance)
        with suppress(Refusal):
            message = parse_message(text)
            assert message.is_from(message.entry.author) == (text == line)

    fuzz()


def test_ledgers(output, tmp_path):
    lines = output.site("a").ledger.read_bytes().splitlines(keepends=True)[:6]
    path = tmp_path / "ledger.jsonl"

    @settings(max_examples=200)
    @given(chances)
    def fuzz(chance):
        changed = lines.copy()
        number = chance.randrange(len(lines))
        changed[number] = mutated(lines[number][:-1], chance) + chance.choice([b"\n", b""])
        path.write_bytes(b"".join(changed))
        with suppress(BrokenLedger):
            read = [message.canonical() + b"\n" for message in read_ledger(path)]
            assert read == lines[: len(read)]

    fuzz()


def test_releases(output, tmp_path):
    files = {name: (output.release / name).read_bytes() for name in RELEASE_FILES}
    manifest = read_release(output.release).manifest

    @settings(max_examples=200)
    @given(chances, st.sampled_from(list(files)))
    def fuzz(chance, name):
        changed = (mutated if name == MANIFEST_FILE else with_odd_bytes)(files[name], chance)
        for each, content in (files | {name: changed}).items():
            (tmp_path / each).write_bytes(content)
        with suppress(FedwardError):
            assert read_release(tmp_path).manifest == manifest

    fuzz()


def test_weights_that_the_coordinator_signed_though_they_are_malformed(output):
    identity, release = output.coordinator.identity(), read_release(output.release)
    card, weights = ((output.release / n).read_bytes() for n in (MODEL_CARD_FILE, WEIGHTS_FILE))

    def read(content):
        files = {WEIGHTS_FILE: content, MODEL_CARD_FILE: card}
        hashes = {name: sha256(file) for name, file in files.items()}
        manifest = release.manifest.model_copy(update={"files": hashes})
        signed = SignedManifest(manifest=manifest, signature=identity.sign(manifest))
        return verified_release(signed, files)

    @settings(max_examples=200)
    @given(chances)
    def fuzz(chance):
        with suppress(InputError):
            assert np.array_equal(read(with_odd_bytes(weights, chance)).weights, release.weights)

    fuzz()
    right = release.weights.reshape(6, 3)
    for tensors in ({}, {"weight": right.reshape(3, 6)}, {"weight": right, "more": right}):
        with pytest.raises(InputError):
            read(safetensors.numpy.save(tensors))


def test_an_audit_of_nonsense_that_the_coordinator_signed(output):
    home = output.coordinator
    original = home.ledger.read_bytes()
    bodies = [m.body for m in read_ledger(home.ledger) if not isinstance(m.body, Received)]

    @settings(max_examples=25)
    @given(chances)
    def fuzz(chance):
        target = odd = chance.choice(bodies)
        while odd == target:
            with suppress(ValueError):
                text = json.dumps(with_odd_value(target.model_dump(mode="json"), chance))
                candidate = type(target).model_validate_json(text)
                odd = candidate if candidate.canonical() != target.canonical() else target
        try:
            rewrite(home, lambda body: [odd if body == target else body])
            result = audit(home.path, [output.site("a").path])
        finally:
            home.ledger.write_bytes(original)
        assert json.loads(json.dumps(as_json(result), allow_nan=False))["ok"] is False
        assert "The audit failed" in html(result)

    fuzz()


@pytest.mark.parametrize("depth", [MAX_DEPTH - 5, MAX_DEPTH - 4, *range(190, 200, 2)])
def test_no_nesting_can_leave_a_receivers_ledger_unreadable(output, tmp_path, depth):
    compute = next(
        m.body for m in read_ledger(output.coordinator.ledger) if m.body.kind == "compute"
    )
    inputs = {"deep": json.loads("[" * depth + "]" * depth)}
    request = compute.request.model_copy(update={"inputs": inputs})
    identity = Identity.at(tmp_path / "key.pem")
    with closing(Ledger(tmp_path / "sender", identity)) as sender:
        packet = sender.send(Compute(context=compute.context, request=request))
    with closing(Ledger(tmp_path / "receiver", identity)) as receiver, suppress(Refusal):
        receiver.receive(packet, identity.public_key)
    assert len(list(read_ledger(tmp_path / "receiver"))) == (depth == MAX_DEPTH - 5)


def test_a_message_or_a_line_that_is_too_long_is_refused(tmp_path):
    path, identity = tmp_path / "ledger", Identity.at(tmp_path / "key.pem")
    with closing(Ledger(path, identity)) as ledger, pytest.raises(Refusal) as refusal:
        ledger.receive(Packet(b" " * (MAX_HEADER_BYTES + 1)), identity.public_key)
    assert refusal.value.code == Code.BAD_MESSAGE
    path.write_bytes(b"x" * 2 * MAX_HEADER_BYTES)
    with pytest.raises(BrokenLedger, match="longer than any entry"):
        list(read_ledger(path))
