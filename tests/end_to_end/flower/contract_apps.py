"""fedward's two apps as a Flower bundle. The server reports the hash of each reply."""

import json
import random
from pathlib import Path

from flwr.serverapp import ServerApp

from fedward_client.transport.client_app import client_app
from fedward_core.files import sha256
from fedward_core.transport.flower_objects import CHUNK_BYTES
from fedward_core.transport.packet import Packet
from fedward_server.transport.server_app import server_app

PAYLOAD = random.Random(0).randbytes(CHUNK_BYTES + 1000)


def answer(packet):
    return Packet(packet.header.upper(), bytes(packet.payload)[::-1])


client = client_app(answer)
server = ServerApp()


@server.main()
def run(grid, context):
    nodes = json.loads(context.run_config["nodes"])

    def main(channel):
        replies = [
            {
                site: [reply.header.decode(), sha256(reply.payload)]
                for site, reply in channel.exchange({s: Packet(s.encode(), payload) for s in nodes})
            }
            for payload in (PAYLOAD, b"")
        ]
        Path(context.run_config["result"]).write_text(json.dumps(replies))

    server_app(main, nodes, watch=lambda: None)(grid, context)
