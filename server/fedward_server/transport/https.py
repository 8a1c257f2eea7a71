"""The coordinator's one port: HTTPS that reads no body until it knows the caller and the size."""

import asyncio
import logging
import socket
import ssl
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus

import uvicorn
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from fedward_core.errors import FedwardError
from fedward_server.federation.certificates import TlsFiles

# Longer than any pause of a connected site, whose heartbeats keep one connection in use.
KEEP_ALIVE_SECONDS = 60
FIRST_REQUEST_SECONDS = 30.0
CERTIFICATE_POLL_SECONDS = 2.0


@dataclass(frozen=True)
class Route:
    """`handle` takes the caller's id and the request's body."""

    max_bytes: int
    handle: Callable[[int, bytes], Awaitable[Response]]


@dataclass(frozen=True)
class HttpsApp:
    """An ASGI app. `identify` gives the caller's id, or raises HTTPException."""

    routes: Mapping[str, Route]
    identify: Callable[[Headers], int]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._respond(Request(scope, receive))
        except HTTPException as refusal:
            # Closing the connection is what keeps the refused body from being read.
            headers = {"connection": "close"}
            response = JSONResponse({"detail": refusal.detail}, refusal.status_code, headers)
        except (ClientDisconnect, asyncio.CancelledError):
            return  # The caller has gone, or the server has closed on a request that was held.
        await response(scope, receive, send)

    async def _respond(self, request: Request) -> Response:
        route = self.routes.get(request.scope["path"])
        if route is None or request.method != "POST":
            raise HTTPException(HTTPStatus.NOT_FOUND)
        caller = self.identify(request.headers)
        if "content-length" not in request.headers or "transfer-encoding" in request.headers:
            raise HTTPException(HTTPStatus.LENGTH_REQUIRED)
        if int(request.headers["content-length"]) > route.max_bytes:
            raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        return await route.handle(caller, await request.body())


class _Connection(H11Protocol):
    """HTTP by h11, which bounds a request's head, with a deadline for sending the first one."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._deadline = self.loop.call_later(FIRST_REQUEST_SECONDS, self._drop_if_silent)

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()
        super().connection_lost(exc)

    def _drop_if_silent(self) -> None:
        if self.cycle is None:
            self.transport.abort()


@contextmanager
def serve_https(app: HttpsApp, host: str, port: int, tls: TlsFiles) -> Iterator[int]:
    """Serve `app` from a background thread, and yield the port."""
    server = uvicorn.Server(_configure(app, tls))
    closing: Future[None] = Future()

    async def serve(listener: socket.socket) -> None:
        serving = asyncio.create_task(server.serve([listener]))
        renewing = asyncio.create_task(_follow_certificate(server.config, tls))
        await asyncio.wrap_future(closing)
        renewing.cancel()
        server.should_exit = server.force_exit = True
        # A polite TLS goodbye would wait for sites that are busy training.
        while server.server_state.connections or not serving.done():
            for connection in list(server.server_state.connections):
                connection.transport.abort()
            await asyncio.sleep(0.01)
        await serving

    def run(listener: socket.socket) -> None:
        with asyncio.Runner(loop_factory=server.config.get_loop_factory()) as runner:
            runner.run(serve(listener))

    with _listen(host, port) as listener:
        thread = threading.Thread(target=run, args=[listener], name="https", daemon=True)
        bound_port = listener.getsockname()[1]
        thread.start()
        try:
            yield bound_port
        finally:
            closing.set_result(None)
            thread.join()


async def _follow_certificate(config: uvicorn.Config, tls: TlsFiles) -> None:
    """Serve a renewed certificate to new connections, without dropping the others."""
    loaded = None
    while config.ssl:
        # The key and the certificate are replaced one after the other, so they may not match yet.
        with suppress(OSError):
            if (version := tls.certificate.stat().st_mtime_ns) != loaded:
                # A load that fails leaves a context broken, so a spare one goes first.
                for context in (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), config.ssl):
                    context.load_cert_chain(tls.certificate, tls.key)
                loaded = version
        await asyncio.sleep(CERTIFICATE_POLL_SECONDS)


def _configure(app: HttpsApp, tls: TlsFiles) -> uvicorn.Config:
    config = uvicorn.Config(
        app,
        interface="asgi3",
        http=_Connection,
        ws="none",
        lifespan="off",
        ssl_certfile=tls.certificate,
        ssl_keyfile=tls.key,
        ssl_ciphers="ECDHE+AESGCM:ECDHE+CHACHA20",
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        proxy_headers=False,
        server_header=False,
        access_log=False,
        log_config=None,
        log_level=logging.ERROR,
    )
    try:
        config.load()
    except OSError as error:
        raise FedwardError(
            f"The certificate {tls.certificate} or its key cannot be loaded: {error}",
            "Check that this user may read both, or delete both so that they are issued anew.",
        ) from error
    return config


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise FedwardError(
            f"The coordinator cannot listen on {host}, port {port}: {error}",
            "Stop the program that uses that port, or choose another address or port.",
        ) from error
