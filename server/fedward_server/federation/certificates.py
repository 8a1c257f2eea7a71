"""The federation's private certificate authority and the coordinator's TLS certificate."""

import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedward_core.errors import FedwardError, InputError
from fedward_core.files import write_atomic

AUTHORITY_LIFE = timedelta(days=3650)
CERTIFICATE_LIFE = timedelta(days=397)
RENEW_WITHIN = timedelta(days=60)
# Every site must fetch a renewed authority, which takes a hospital far longer.
RENEW_AUTHORITY_WITHIN = timedelta(days=365)
# A site whose clock is behind must not find a new certificate "not yet valid".
BACKDATE = timedelta(days=1)

_PEM = serialization.Encoding.PEM
_AUTHORITY_NAME = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "fedward federation")])
_SERVER_NAME = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "fedward coordinator")])


@dataclass(frozen=True)
class TlsFiles:
    """The coordinator's TLS files. Sites get a copy of `authority`, and of nothing else."""

    authority: Path
    certificate: Path
    key: Path

    @classmethod
    def within(cls, folder: Path) -> "TlsFiles":
        return cls(folder / "authority.pem", folder / "server.pem", folder / "server.key")


def certificate_end(folder: Path) -> datetime:
    return end_of(TlsFiles.within(folder).certificate)


def expiry_warnings(folder: Path) -> list[str]:
    files, now, warnings = TlsFiles.within(folder), datetime.now(UTC), []
    if (end := end_of(files.certificate)) - now <= RENEW_WITHIN:
        warnings.append(
            f"The coordinator's certificate is valid only until {end:%Y-%m-%d}. "
            "Run `fedward federation renew`. The sites need do nothing."
        )
    if (end := end_of(files.authority)) - now <= RENEW_AUTHORITY_WITHIN:
        warnings.append(
            f"The federation's certificate authority is valid only until {end:%Y-%m-%d}. "
            "Run `fedward federation renew`, then send each site a new invitation to join with."
        )
    return warnings


def end_of(path: Path) -> datetime:
    try:
        return x509.load_pem_x509_certificate(path.read_bytes()).not_valid_after_utc
    except (OSError, ValueError) as error:
        raise FedwardError(
            f"The certificate {path} cannot be read: {error}",
            "Run `fedward federation renew`, or restore that folder from a backup.",
        ) from error


def ensure_tls(folder: Path, hosts: Sequence[str], *, renewing: bool = False) -> TlsFiles:
    """Keep in `folder` an authority, and a current certificate for exactly these hosts.

    `renewing` gives a new key and certificate now, and more years to an authority near its end.
    The authority's key is never replaced, because every site trusts it.
    """
    names = require_host_names(hosts)
    files = TlsFiles.within(folder)
    authority_key = folder / "authority.key"
    if not files.authority.exists():
        _issue_authority(files.authority, _new_key(authority_key))
    try:
        authority = x509.load_pem_x509_certificate(files.authority.read_bytes())
        if renewing and end_of(files.authority) - datetime.now(UTC) <= RENEW_AUTHORITY_WITHIN:
            _issue_authority(files.authority, _read_key(authority_key))
        if renewing or not _is_current(files, authority, names):
            _issue_server(files, _read_key(authority_key), names)
    except (OSError, ValueError) as error:
        raise FedwardError(
            f"The certificate authority in {folder} cannot be used: {error}",
            "Restore that folder from a backup, and check that this user may write to it.",
        ) from error
    return files


def require_host_names(hosts: Sequence[str]) -> list[x509.GeneralName]:
    remedy = "Give the DNS name or IP address that sites will use, without a scheme or a port."
    if not hosts:
        raise InputError("The coordinator's certificate needs a host name.", remedy)
    names: list[x509.GeneralName] = []
    for host in dict.fromkeys(hosts):
        try:
            names.append(x509.IPAddress(ipaddress.ip_address(host)))
        except ValueError:
            labels = host.replace("-", "a").replace("_", "a").split(".")
            if not (host.isascii() and all(label.isalnum() for label in labels)):
                raise InputError(f"'{host}' is not a host name.", remedy) from None
            names.append(x509.DNSName(host.lower()))
    return names


def _is_current(
    files: TlsFiles, authority: x509.Certificate, names: list[x509.GeneralName]
) -> bool:
    try:
        certificate = x509.load_pem_x509_certificate(files.certificate.read_bytes())
        certificate.verify_directly_issued_by(authority)
        key = _read_key(files.key)
    except (FileNotFoundError, ValueError, InvalidSignature):
        return False
    named = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return (
        certificate.public_key() == key.public_key()
        and set(named) == set(names)
        and certificate.not_valid_after_utc - datetime.now(UTC) > RENEW_WITHIN
    )


def _issue_authority(path: Path, key: ec.EllipticCurvePrivateKey) -> None:
    draft = _draft(_AUTHORITY_NAME, key, AUTHORITY_LIFE, is_authority=True)
    write_atomic(path, draft.sign(key, hashes.SHA256()).public_bytes(_PEM))


def _issue_server(
    files: TlsFiles, authority_key: ec.EllipticCurvePrivateKey, names: list[x509.GeneralName]
) -> None:
    issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key())
    draft = (
        _draft(_SERVER_NAME, _new_key(files.key), CERTIFICATE_LIFE, is_authority=False)
        .add_extension(issuer, critical=False)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    )
    write_atomic(files.certificate, draft.sign(authority_key, hashes.SHA256()).public_bytes(_PEM))


def _draft(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, life: timedelta, *, is_authority: bool
) -> x509.CertificateBuilder:
    """What both certificates need to pass the strict checks of RFC 5280."""
    start = datetime.now(UTC) - BACKDATE
    usage = x509.KeyUsage(
        digital_signature=not is_authority,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    constraints = x509.BasicConstraints(ca=is_authority, path_length=0 if is_authority else None)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(_AUTHORITY_NAME)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(start)
        .not_valid_after(start + life)
        .add_extension(constraints, critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _new_key(path: Path) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP256R1())
    text = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    write_atomic(path, text, private=True)
    return key


def _read_key(path: Path) -> ec.EllipticCurvePrivateKey:
    key = serialization.load_pem_private_key(path.read_bytes(), password=None)
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise ValueError(f"{path.name} is not an elliptic-curve key")
    return key
