"""The site's one outbound HTTPS connection to the coordinator, and what its faults mean."""

import ipaddress
import logging
import os
import ssl
import time
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from pathlib import Path
from typing import cast
from urllib.parse import unquote
from urllib.request import getproxies, proxy_bypass

import httpx
import urllib3

from fedward_core.errors import FedwardError, InputError
from fedward_core.protocol.enrolment import host_and_port

log = logging.getLogger(__name__)

PROXY_CA = "FEDWARD_PROXY_CA"
"""The variable that names the hospital's own authority, where a proxy inspects TLS."""
WARN_WITHIN = timedelta(days=30)
"""A running coordinator renews its certificate earlier, so by now something is amiss."""

# For each read or write, not for a whole request, so a slow link is not taken for a dead one.
TIMEOUT = urllib3.Timeout(connect=5.0, read=30.0)

# OpenSSL's X509_V_ERR codes.
_OUT_OF_DATE = {9, 10}
_WRONG_NAME = {62, 64}
_NOT_TLS = "WRONG_VERSION_NUMBER"


class WrongClock(FedwardError):
    """This machine's clock is too far from the coordinator's for its requests to be accepted."""

    def __init__(self, gap: float | None) -> None:
        side = "ahead of" if gap and gap > 0 else "behind"
        super().__init__(
            f"This clock is about {abs(gap):.0f} s {side} the coordinator's."
            if gap
            else "The coordinator refused this site's signed timestamp.",
            "Set both clocks by NTP: a site may be at most 5 s ahead or 5 minutes behind.",
        )


class Unreachable(httpx.TransportError):
    """It may be an outage. `fault` says what to look at if it lasts."""

    def __init__(self, fault: FedwardError) -> None:
        super().__init__(fault.cause)
        self.fault = fault


class HttpsConnection:
    """Sends the requests of Flower's client by urllib3, which copies large bodies less often.

    A fault that may pass raises httpx.TransportError. One that needs a person raises FedwardError.
    """

    def __init__(self, address: str, authority: Path) -> None:
        self._address = address
        self._authority = authority
        self._tls = _trusting(authority)
        self._pool = _pool(host_and_port(address)[0], self._tls)
        self.clock_gap: float | None = None
        """By how many seconds this clock led the last response's, to within about two."""

    @property
    def certificate_end(self) -> datetime | None:
        return self._tls.certificate_end

    @property
    def is_proxied(self) -> bool:
        return isinstance(self._pool, urllib3.ProxyManager)

    def send(self, request: httpx.Request) -> httpx.Response:
        try:
            response = self._pool.urlopen(
                request.method,
                str(request.url),
                body=request.content,
                headers={**request.headers, "accept-encoding": "identity"},
                timeout=TIMEOUT,
                retries=False,
                redirect=False,
                decode_content=False,
            )
        except urllib3.exceptions.HTTPError as error:
            for cause in error.args:
                if isinstance(cause, ssl.SSLCertVerificationError):
                    raise self._distrust(cause) from error
                if isinstance(cause, ssl.SSLError) and _NOT_TLS in str(cause):
                    raise FedwardError(
                        f"Something answers at {self._address}, but not with TLS.",
                        "Check the port against the invitation.",
                    ) from error
            raise Unreachable(self._unreachable(error)) from error
        self.clock_gap = _clock_gap(response.headers.get("date"))
        if response.status == HTTPStatus.FORBIDDEN:
            raise self._forbidden(response.data)
        if response.status == HTTPStatus.UNAUTHORIZED:
            raise WrongClock(self.clock_gap)
        if response.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
            raise FedwardError(
                f"A request of {len(request.content):,} bytes to {self._address} was too large.",
                "Let every proxy on the way accept request bodies of 6 MB.",
            )
        return httpx.Response(response.status, content=response.data, request=request)

    def close(self) -> None:
        self._pool.clear()

    def _forbidden(self, body: bytes) -> FedwardError:
        if b"Revoked node key" in body:
            return FedwardError(
                f"The coordinator at {self._address} has revoked or replaced this site's key.",
                "Ask the coordinator why. Coming back takes a new invitation and new keys.",
            )
        if b"node key" in body or b"node's key" in body:
            return FedwardError(
                f"The coordinator at {self._address} does not know this site's key.",
                "Send the coordinator this site's request, and ask them to admit it.",
            )
        return FedwardError(
            f"A proxy or firewall forbids requests to {self._address}.",
            "Have it allow POST requests to that address.",
        )

    def _unreachable(self, error: urllib3.exceptions.HTTPError) -> FedwardError:
        if isinstance(error, urllib3.exceptions.ProxyError):
            return FedwardError(
                f"The proxy in HTTPS_PROXY gives no way to {self._address}: {error.original_error}",
                "Check the proxy's address and login, and that it allows CONNECT to that port.",
            )
        if isinstance(error, urllib3.exceptions.NameResolutionError):
            return FedwardError(
                f"The name in {self._address} is not found in DNS.",
                "Check the address with the coordinator. Behind a proxy, set HTTPS_PROXY.",
            )
        if isinstance(error.__cause__, ConnectionRefusedError):
            return FedwardError(
                f"Nothing listens at {self._address}.",
                "Ask the coordinator whether the address is right and `fedward serve` is running.",
            )
        return FedwardError(
            f"No answer comes from {self._address}: {error}",
            "Check that the firewall lets this machine reach that port, or set HTTPS_PROXY.",
        )

    def _distrust(self, error: ssl.SSLCertVerificationError) -> FedwardError:
        if error.verify_code in _OUT_OF_DATE:
            remedy = "Check this machine's date, then ask the coordinator to renew its certificate."
        elif error.verify_code in _WRONG_NAME:
            remedy = "Use the address in the invitation, or ask the coordinator to add this name."
        else:
            remedy = (
                f"Check that {self._authority} came from this federation. If a proxy inspects "
                f"TLS here, set {PROXY_CA} to the file of the hospital's own authority."
            )
        return FedwardError(
            f"The certificate of {self._address} is not trusted: {error.verify_message}", remedy
        )


def expiry_warning(end: datetime | None) -> FedwardError | None:
    if end is None or end - datetime.now(UTC) > WARN_WITHIN:
        return None
    return FedwardError(
        f"The coordinator's certificate is valid only until {end:%Y-%m-%d}.",
        "Ask the coordinator to run `fedward federation renew`.",
    )


class _Socket(ssl.SSLSocket):
    def do_handshake(self, block: bool = False) -> None:
        super().do_handshake(block)
        seconds = ssl.cert_time_to_seconds(str((self.getpeercert() or {})["notAfter"]))
        cast(_Trust, self.context).saw(datetime.fromtimestamp(seconds, UTC))


class _Trust(ssl.SSLContext):
    """Verifies as any client does, and notes when the certificate that it was shown ends."""

    sslsocket_class = _Socket
    certificate_end: datetime | None = None

    def saw(self, end: datetime) -> None:
        if end != self.certificate_end and (warning := expiry_warning(end)):
            log.warning("%s %s", warning.cause, warning.remedy)
        self.certificate_end = end


def _trusting(authority: Path) -> _Trust:
    """Trusts the federation's authority, a proxy's if one is named, and none of the system's."""
    context = _Trust(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    try:
        context.load_verify_locations(authority)
    except OSError as error:
        raise InputError(
            f"The federation's certificate {authority} cannot be read: {error}",
            "Run `fedward site join` with the invitation again. It keeps this site's keys.",
        ) from error
    if proxy_authority := os.environ.get(PROXY_CA):
        try:
            context.load_verify_locations(proxy_authority)
        except OSError as error:
            raise InputError(
                f"{PROXY_CA} names {proxy_authority}, which cannot be read: {error}",
                "Name the hospital's authority as a PEM file that this user may read.",
            ) from error
    return context


def _pool(host: str, context: ssl.SSLContext) -> urllib3.PoolManager:
    """Two connections, for messages and for heartbeats, through HTTPS_PROXY if it applies."""
    proxy = getproxies().get("https")
    if not proxy or _is_loopback(host) or proxy_bypass(host):
        return urllib3.PoolManager(ssl_context=context, maxsize=2)
    try:
        url = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
        login = urllib3.make_headers(proxy_basic_auth=unquote(url.auth) if url.auth else None)
        return urllib3.ProxyManager(url.url, proxy_headers=login, ssl_context=context, maxsize=2)
    except ValueError:
        # The value is not repeated, because it can hold a password.
        raise InputError(
            "HTTPS_PROXY does not name an HTTP proxy.", "Set it as http://host:port, or unset it."
        ) from None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _clock_gap(date: str | None) -> float | None:
    try:
        return time.time() - parsedate_to_datetime(date or "").timestamp()
    except ValueError:
        return None
