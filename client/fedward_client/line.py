"""The site's one outbound HTTPS line to the coordinator, and what its faults mean."""

import ipaddress
import ssl
import time
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from pathlib import Path
from urllib.parse import unquote
from urllib.request import getproxies, proxy_bypass

import httpx
import urllib3

from fedward_core.errors import FedwardError, InputError

# For each read or write, not for a whole request, so a slow line is not taken for a dead one.
TIMEOUT = urllib3.Timeout(connect=5.0, read=30.0)

# OpenSSL's X509_V_ERR codes.
_OUT_OF_DATE = {9, 10}
_WRONG_NAME = {62, 64}
_NOT_TLS = "WRONG_VERSION_NUMBER"


class Line:
    """Sends the requests of Flower's client by urllib3, which copies large bodies less often.

    A fault that may pass raises httpx.TransportError. One that needs a person raises FedwardError.
    """

    def __init__(self, address: str, authority: Path) -> None:
        self._address = address
        self._authority = authority
        self._pool = _pool(_host(address), _trusting(authority))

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
            raise httpx.TransportError(str(error)) from error
        if response.status == HTTPStatus.FORBIDDEN:
            raise FedwardError(
                f"The coordinator at {self._address} does not know this site's key.",
                "Ask the coordinator to admit this site, or whether it has been revoked.",
            )
        if response.status == HTTPStatus.UNAUTHORIZED:
            raise FedwardError(
                f"The coordinator at {self._address} refused this site's signed timestamp."
                + _clock_gap(response.headers.get("date")),
                "Set both clocks by NTP: a site may be at most 5 s ahead or 5 minutes behind.",
            )
        if response.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
            raise FedwardError(
                f"A request of {len(request.content):,} bytes to {self._address} was too large.",
                "Let every proxy on the way accept request bodies of 6 MB.",
            )
        return httpx.Response(response.status, content=response.data, request=request)

    def close(self) -> None:
        self._pool.clear()

    def _distrust(self, error: ssl.SSLCertVerificationError) -> FedwardError:
        if error.verify_code in _OUT_OF_DATE:
            remedy = "Check this machine's date, then ask the coordinator to renew its certificate."
        elif error.verify_code in _WRONG_NAME:
            remedy = "Use the address in the invitation, or ask the coordinator to add this name."
        else:
            remedy = (
                f"Check that {self._authority} came from this federation. If a proxy inspects "
                "TLS here, add the hospital's own authority to that file."
            )
        return FedwardError(
            f"The certificate of {self._address} is not trusted: {error.verify_message}", remedy
        )


def _host(address: str) -> str:
    try:
        url = urllib3.util.parse_url(f"https://{address}")
        if url.host and url.port and not (url.path or url.auth):
            return url.host.strip("[]")
    except urllib3.exceptions.LocationParseError:
        pass
    raise InputError(
        f"'{address}' is not a coordinator's address.",
        "Give it as host:port, such as coordinator.example.org:443.",
    )


def _trusting(authority: Path) -> ssl.SSLContext:
    """A context that trusts `authority` and none of the system's."""
    try:
        return ssl.create_default_context(cafile=authority)
    except OSError as error:
        raise InputError(
            f"The federation's certificate {authority} cannot be read: {error}",
            "Copy it from the coordinator's invitation again.",
        ) from error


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


def _clock_gap(date: str | None) -> str:
    """A sentence comparing this clock with a response's Date, with a leading space, or nothing."""
    try:
        gap = time.time() - parsedate_to_datetime(date or "").timestamp()
    except ValueError:
        return ""
    return f" This clock is about {abs(gap):.0f} s {'ahead of' if gap > 0 else 'behind'} its own."
