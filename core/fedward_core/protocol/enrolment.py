"""The two files by which a site enrols. Neither is secret: a fingerprint vouches for each."""

import re
from typing import Annotated, Literal, Self

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import StringConstraints, ValidationError, field_validator

from fedward_core.errors import InputError
from fedward_core.protocol.identity import Identity, fingerprint, is_signed_by
from fedward_core.records import Hex32, Record, Signature, SignedRecord
from fedward_core.study.charter import SiteName

MAX_BYTES = 16 * 1024
FEDERATION_NAME = r"^\w[\w .,'()&-]{0,99}$"
FederationName = Annotated[str, StringConstraints(pattern=FEDERATION_NAME)]


class Invitation(SignedRecord):
    """The coordinator's invitation to one site, with its address and public keys."""

    TAG = "Invitation"

    kind: Literal["invitation"] = "invitation"
    format: Literal[1] = 1
    federation: FederationName
    site: SiteName
    address: str
    coordinator: Hex32
    authority: str
    """In PEM: the certificate that the coordinator's TLS certificate is issued by."""

    @field_validator("authority")
    @classmethod
    def _is_a_certificate(cls, pem: str) -> str:
        x509.load_pem_x509_certificate(pem.encode())
        return pem

    @property
    def signer(self) -> str:
        return self.coordinator


class JoinRequest(SignedRecord):
    """A site's answer to an invitation, with its public keys."""

    TAG = "JoinRequest"

    kind: Literal["request"] = "request"
    format: Literal[1] = 1
    site: SiteName
    coordinator: Hex32
    signing_key: Hex32
    node_key: str

    @field_validator("node_key")
    @classmethod
    def _is_a_curve_point(cls, pem: str) -> str:
        """In the one spelling that Flower compares, so that no key is on the roster twice."""
        try:
            key = serialization.load_pem_public_key(pem.encode())
        except UnsupportedAlgorithm as error:
            raise ValueError("an unknown kind of key") from error
        spelt = key.public_bytes(
            serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        )
        if not isinstance(key, ec.EllipticCurvePublicKey) or spelt.decode() != pem:
            raise ValueError("not an elliptic-curve key")
        return pem

    @property
    def signer(self) -> str:
        return self.signing_key


class SignedEnrolment(Record):
    """Signed by the key that it names, so that key's fingerprint covers all the rest."""

    content: Invitation | JoinRequest
    signature: Signature

    @classmethod
    def of(cls, content: Invitation | JoinRequest, identity: Identity) -> Self:
        return cls(content=content, signature=identity.sign(content))

    def text(self) -> str:
        return self.model_dump_json(indent=1) + "\n"


def read_invitation(file: bytes) -> Invitation:
    content = _opened(file, "an invitation")
    if not isinstance(content, Invitation):
        raise InputError(
            "That file is a site's request, not an invitation.",
            "Give the file that the coordinator sent.",
        )
    return content


def read_request(file: bytes) -> JoinRequest:
    content = _opened(file, "a site's request")
    if not isinstance(content, JoinRequest):
        raise InputError(
            "That file is an invitation, not a site's request.",
            "Give the file that `fedward site join` made from it.",
        )
    return content


def require_fingerprint(public_key: str, given: str, whose: str) -> None:
    """The error leaves out the right one, which must come from its owner and not from the file."""
    if re.sub(r"[\s:-]", "", given).lower() != fingerprint(public_key).replace("-", ""):
        raise InputError(
            f"The file does not carry the fingerprint that you gave for {whose}.",
            "Ask for all eight groups again, by telephone or in person. If they still differ, "
            "the file was replaced on its way: do not use it.",
        )


def _opened(file: bytes, what: str) -> Invitation | JoinRequest:
    remedy = "Ask for the file again, and check that both sides run the same version of fedward."
    try:
        # Windows PowerShell redirects output as UTF-16, and Notepad adds a byte order mark.
        text = file.decode("utf-16" if file[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        signed = SignedEnrolment.model_validate_json(text)
    except (UnicodeError, ValidationError, x509.InvalidVersion) as error:
        raise InputError(f"That file is not {what}, or is damaged.", remedy) from error
    if not is_signed_by(signed.content.signer, signed.content, signed.signature):
        raise InputError(f"That file was changed after it was signed as {what}.", remedy)
    return signed.content


_ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f:.]{2,45})\]|([\w.-]{1,253})):([0-9]{1,5})", re.ASCII)


def host_and_port(address: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(address)
    if not match or not 0 < int(match[3]) < 2**16:
        raise InputError(
            f"{address[:300]!r} is not a coordinator's address.",
            "Give it as host:port, such as coordinator.example.org:443.",
        )
    return match[1] or match[2], int(match[3])
