"""fedward's two apps as a Flower bundle: bytes that are echoed, and then a whole study."""

import json
import random
from functools import partial
from pathlib import Path

from flwr.serverapp import ServerApp

from fedward_client.transport.client_app import client_app
from fedward_core.files import sha256
from fedward_core.study.charter import Charter
from fedward_core.transport.flower_objects import CHUNK_BYTES
from fedward_core.transport.packet import Packet
from fedward_server.home import CoordinatorHome
from fedward_server.transport.server_app import server_app
from tests.support.run_study import WaitForEver, run_study

ECHOING = ("stock", "ours")
PAYLOAD = random.Random(0).randbytes(CHUNK_BYTES + 1000)


def answer(packet):
    return Packet(packet.header.upper(), bytes(packet.payload)[::-1])


client = client_app(answer)
server = ServerApp()


@server.main()
def run(grid, context):
    config = context.run_config
    nodes, home = json.loads(config["nodes"]), CoordinatorHome(Path(config["home"]))
    charter = Charter.load(home.study(config["charter"]).charter)

    def main(channel):
        exchange = partial(channel.exchange, wait_policy=WaitForEver())
        replies = [
            {
                site: [reply.header.decode(), sha256(reply.payload)]
                for site, reply in exchange({s: Packet(s.encode(), payload) for s in ECHOING}, 0)
            }
            for payload in (PAYLOAD, b"")
        ]
        run_study(home, charter, exchange, Path(config["release"]))
        Path(config["result"]).write_text(json.dumps(replies))

    server_app(main, nodes)(grid, context)
