"""The protocol page is true: the product gives its test vectors, and its text verifies a study."""

import hashlib
import json
import re
from pathlib import Path

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedward_core.protocol.identity import Identity, fingerprint
from fedward_core.protocol.ledger import parse_message
from fedward_core.protocol.messages import Code, Context, Entry, SumOrigin
from fedward_core.protocol.ring import Ring, Segment
from fedward_strategies.secure_sum.cohort import Cohort
from fedward_strategies.secure_sum.fixed_point import Part, decode, encode
from fedward_strategies.secure_sum.masks import add_masks, remove_self_masks
from fedward_strategies.secure_sum.tags import add_tag, has_true_tag

PAGE = (Path(__file__).parents[3] / "docs/reference/protocol.md").read_text()
SIGNING, SUM = map(json.loads, re.findall(r"```json\n(.*?)```", PAGE, re.DOTALL))


def test_the_signed_message():
    identity = Identity(Ed25519PrivateKey.from_private_bytes(bytes.fromhex(SIGNING["private"])))
    message = parse_message(canonical(SIGNING["message"]))
    assert message.is_from(identity.public_key)
    assert identity.sign(message.entry) == message.signature
    assert message.digest() == SIGNING["hash"]
    assert fingerprint(identity.public_key) == SIGNING["fingerprint"]


def test_the_sum():
    ring, sites = Ring(**SUM["ring"]), SUM["sites"]
    keys = {name: site["public"] for name, site in sites.items()}
    cohort = Cohort(context=Context(**SUM["context"]), keys=keys)
    assert cohort.digest() == SUM["cohort"]
    seeds = {name: bytes.fromhex(site["seed"]) for name, site in sites.items()}
    origin = SumOrigin(context=cohort.context, cohort=SUM["cohort"], sites=sorted(sites), absent=())
    assert origin.digest() == SUM["origin"]
    uploads, study_key = [], bytes.fromhex(SUM["study_key"])
    for name, site in sites.items():
        key = X25519PrivateKey.from_private_bytes(bytes.fromhex(site["private"]))
        assert key.public_key().public_bytes_raw().hex() == site["public"]
        words = encode(ring, [Part(np.array(site["values"]), site["share"])], tagged=True)
        assert words[: ring.length].tolist() == site["words"]
        add_tag(words, study_key, origin, name)
        add_masks(words, name, key, cohort, seeds[name])
        assert words.tobytes().hex() == site["upload"]
        uploads.append(words)
    total = np.sum(uploads, axis=0, dtype="<u4")
    remove_self_masks(total, SUM["cohort"], seeds)
    assert total.tobytes().hex() == SUM["sum"]
    assert has_true_tag(total, study_key, origin)
    assert decode(ring, total).tolist() == SUM["decoded"]


def test_a_narrow_word_is_one_value_plus_the_next_times_two_to_the_sixteen():
    ring = Ring(
        bits=32, averages=True, segments=[Segment(length=5, whole_bits=-2, fraction_bits=16)]
    )
    steps = np.array([-1, 2, 3, -16384, -5])
    words = encode(ring, [Part(steps / 2**16)])[:-8].view("<i4")
    assert words.tolist() == [-1 + 2 * 2**16, 3 - 16384 * 2**16, -5]


def test_every_kind_field_and_code_is_described():
    for body in Entry.model_fields["body"].annotation.__args__:
        (row,) = re.findall(
            rf"^\| `{body.model_fields['kind'].default}` \|.*\|.*\|", PAGE, re.MULTILINE
        )
        assert all(f"`{field}`" in row for field in body.model_fields.keys() - {"kind"}), row
    assert all(f"| `{code}` |" in PAGE for code in Code)


# What follows is a second verifier, written from the page with none of the product's code.


def canonical(value):
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def body_of(message, author):
    key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(author))
    key.verify(
        bytes.fromhex(message["signature"]), b"fedward Entry\n" + canonical(message["entry"])
    )
    return message["entry"]["body"]


def stream(secret, info, like):
    key = HKDF(SHA256(), 32, None, info.encode()).derive(secret)
    cipher = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
    return np.frombuffer(cipher.update(bytes(like.nbytes)), like.dtype)


def test_a_second_verifier_gets_from_the_uploads_to_the_released_weights(honest):
    home = honest.coordinator.path
    lines = (home / "ledger.jsonl").read_bytes().splitlines()
    messages = [json.loads(line) for line in lines]
    assert [m["entry"]["previous"] for m in messages] == [None, *map(sha256, lines[:-1])]
    charter = messages[0]["entry"]["body"]["charter"]
    folder = home / "studies" / sha256(canonical(charter))[:16]
    weights = np.fromfile(folder / "initial-weights.f32", "<f4")
    for body in (body_of(message, charter["coordinator"]) for message in messages):
        if body["kind"] == "compute":
            request = body["request"]
            assert request["weights"] == sha256(weights.tobytes())
            assert body["context"]["input"] == sha256(canonical(request))
        elif body["kind"] == "mask":
            keys = {s: body_of(m, charter["sites"][s])["key"] for s, m in body["answers"].items()}
            cohort = sha256(canonical({"context": body["context"], "keys": keys}))
        elif body["kind"] == "reveal":
            step = folder / "steps" / "{stage}-{round:04}".format(**request["step"])
            total = 0
            for site, upload in body["uploads"].items():
                words = np.fromfile(step / f"{site}.upload", f"<u{request['ring']['bits'] // 8}")
                seed = (step / f"{site}.seed").read_bytes()
                assert sha256(words.tobytes()) == upload["entry"]["payload"]["sha256"]
                assert sha256(seed) == body_of(upload, charter["sites"][site])["commitment"]
                total = total + words - stream(seed, f"fedward mask self {cohort} {site}", words)
        elif body["kind"] == "summed":
            assert sha256(total.tobytes()) == body["total"] and not total[-8:].any()
            if request["step"]["stage"] == "train":
                weights += total[: len(weights)].view("<i4").astype("<f4") * np.float32(2**-26)
    assert weights.any()
    released = json.loads((folder / "release" / "release.json").read_text())
    assert released["manifest"]["weights"] == sha256(weights.tobytes())


def test_a_second_implementation_gets_the_uploads():
    for name, site in SUM["sites"].items():
        words = np.array(site["words"] + [0] * (32 + 8), "<u4")
        study_key, values = bytes.fromhex(SUM["study_key"]), site["words"]
        r = stream(study_key, f"fedward tag {SUM['origin']}", words).tolist()
        pad = stream(study_key, f"fedward pad {SUM['origin']} {name}", words).tolist()
        for k in range(32):
            tag = sum(r[j + k] * value for j, value in enumerate(values)) + pad[k]
            words[len(values) + k] = tag % 2**32
        info = f"fedward mask self {SUM['cohort']} {name}"
        words += stream(bytes.fromhex(site["seed"]), info, words)
        keys = {
            each: X25519PrivateKey.from_private_bytes(bytes.fromhex(values["private"]))
            for each, values in SUM["sites"].items()
        }
        for peer in keys.keys() - {name}:
            info = f"fedward mask pair {SUM['cohort']} {min(name, peer)} {max(name, peer)}"
            mask = stream(keys[name].exchange(keys[peer].public_key()), info, words)
            words += mask if name < peer else -mask
        assert words.tobytes().hex() == site["upload"]
