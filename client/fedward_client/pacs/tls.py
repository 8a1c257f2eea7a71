"""Mutual TLS for DICOM, in both directions."""

import socket
import ssl
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from cryptography import x509

from fedward_client.pacs.settings import TlsFiles
from fedward_core.errors import InputError


class _LateHandshake(ssl.SSLContext):
    """pynetdicom would shake hands in its accepting thread, which one silent caller could hold."""

    def wrap_socket(self, sock: socket.socket, *_: Any, **__: Any) -> ssl.SSLSocket:
        return super().wrap_socket(sock, server_side=True, do_handshake_on_connect=False)


@dataclass(frozen=True)
class Tls:
    """The contexts for receiving and for sending, and when their certificate ends."""

    server: ssl.SSLContext
    client: ssl.SSLContext
    expires: datetime

    @classmethod
    def load(cls, files: TlsFiles) -> Self:
        server = _LateHandshake(ssl.PROTOCOL_TLS_SERVER)
        client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            for context in (server, client):
                context.minimum_version = ssl.TLSVersion.TLSv1_2
                context.verify_mode = ssl.CERT_REQUIRED
                # Without a password, OpenSSL would ask for one at a terminal that is not there.
                context.load_cert_chain(files.certificate, files.key, password="")
                context.load_verify_locations(files.authority)
            certificate = x509.load_pem_x509_certificates(files.certificate.read_bytes())[0]
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot use {files.certificate}, {files.key} and {files.authority}: {error}",
                "Give readable PEM files: a certificate, its key without a password, and the "
                "authority of the PACS's certificate.",
            ) from error
        return cls(server, client, certificate.not_valid_after_utc)
