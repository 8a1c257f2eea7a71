"""An HTTP CONNECT proxy on loopback, which leads to one loopback port and may inspect TLS."""

import asyncio
import ssl
import threading
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from types import SimpleNamespace

HOST = "127.0.0.1"
NAME = "coordinator.test"  # reached only through the proxy, never looked up


def inspecting(hospital, federation_authority):
    """The contexts for the site's side and for the coordinator's."""
    inward = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    inward.load_cert_chain(hospital.certificate, hospital.key)
    return inward, ssl.create_default_context(cafile=federation_authority)


@contextmanager
def connect_proxy(port, tls=None):
    proxy = SimpleNamespace(targets=[], seen=bytearray())
    url, closing = Future(), Future()

    async def carry(reader, writer):
        with suppress(OSError):
            while data := await reader.read(2**16):
                proxy.seen += data
                writer.write(data)
                await writer.drain()
        writer.close()

    async def tunnel(from_site, to_site):
        with suppress(OSError, asyncio.CancelledError):
            proxy.targets.append((await from_site.readuntil(b"\r\n\r\n")).split()[1].decode())
            outward = {"ssl": tls[1], "server_hostname": NAME} if tls else {}
            from_hub, to_hub = await asyncio.open_connection(HOST, port, **outward)
            to_site.write(b"HTTP/1.1 200 OK\r\n\r\n")
            if tls:
                await to_site.start_tls(tls[0])
            await asyncio.gather(carry(from_site, to_hub), carry(from_hub, to_site))

    async def serve():
        server = await asyncio.start_server(tunnel, HOST, 0)
        url.set_result(f"http://{HOST}:{server.sockets[0].getsockname()[1]}")
        await asyncio.wrap_future(closing)
        server.close()

    thread = threading.Thread(target=asyncio.run, args=[serve()], daemon=True)
    thread.start()
    proxy.url = url.result(30)
    try:
        yield proxy
    finally:
        closing.set_result(None)
        thread.join()
