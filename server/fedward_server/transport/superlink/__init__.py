"""An embedded Flower SuperLink: the Fleet API alone, with no Control API and no app bundles.

This package is the coordinator's only use of Flower's private names.
"""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from flwr.app import Context, RecordDict
from flwr.common.constant import NOOP_ACCOUNT_NAME, NOOP_FLWR_AID, SUPERLINK_NODE_ID
from flwr.serverapp import ServerApp
from flwr.supercore.task_identity import TaskIdentity

from fedward_core.errors import FedwardError
from fedward_server.federation.certificates import TlsFiles
from fedward_server.transport.https import serve_https
from fedward_server.transport.superlink.claims import ClaimRegister
from fedward_server.transport.superlink.fleet_api import FleetApi
from fedward_server.transport.superlink.grid import LinkGrid
from fedward_server.transport.superlink.state import Contact, LinkState


@dataclass(frozen=True)
class EmbeddedSuperLink:
    """A listening SuperLink. `nodes` maps site names to Flower's node ids."""

    port: int
    nodes: dict[str, int]
    _state: LinkState

    def admit(self, node_keys: Mapping[str, str], revoked: Iterable[str] = ()) -> None:
        """Admit exactly these sites. Those whose keys stay notice nothing."""
        with self._state.lock:
            nodes = _register(self._state, node_keys)
            self._state.revoked = {key.encode() for key in revoked}
            for site, node in list(self.nodes.items()):
                if nodes.get(site) != node:
                    self.withdraw(site)
                    self._state.deactivate_node(node)
                    self._state.release_pull(node)
                    self._state.contacts.pop(node, None)
                    del self.nodes[site]
            self.nodes.update(nodes)

    def contact(self, site: str) -> Contact | None:
        return self._state.contacts.get(self.nodes.get(site, 0))

    def withdraw(self, site: str) -> None:
        """Take back the site's open request."""
        with self._state.lock:
            self._state.end_turn(self.nodes.get(site, 0))

    def run(self, app: ServerApp) -> None:
        """Run `app` in the calling thread. Whatever it raises propagates."""
        state = self._state
        TaskIdentity.run_id = state.run.run_id
        TaskIdentity.task_id = state.task_id
        TaskIdentity.node_id = SUPERLINK_NODE_ID
        context = Context(state.run.run_id, SUPERLINK_NODE_ID, {}, RecordDict(), {})
        try:
            app(LinkGrid(state), context)
        finally:
            with state.lock:
                for node in self.nodes.values():
                    state.end_turn(node)


@contextmanager
def open_link(
    host: str, port: int, tls: TlsFiles, node_keys: Mapping[str, str], spool: Path | None = None
) -> Iterator[EmbeddedSuperLink]:
    """Serve the sites in `node_keys` (name to public key PEM). Port 0 picks a free one.

    With a `spool` folder, memory holds the uploads of only a few sites, and the sites' claims
    outlast a restart.
    """
    logging.getLogger("flwr").setLevel(logging.CRITICAL)
    state = LinkState()
    nodes = _register(state, node_keys)
    claims = ClaimRegister(spool / "claims" if spool else None)
    app = FleetApi(state, spool, claims).app()
    with claims.saving(), serve_https(app, host, port, tls) as bound_port:
        yield EmbeddedSuperLink(bound_port, nodes, state)


def _register(state: LinkState, node_keys: Mapping[str, str]) -> dict[str, int]:
    admitted: dict[bytes, int] = {}
    for site, text in node_keys.items():
        if (key := text.encode()) in admitted:
            raise FedwardError(
                f"Site '{site}' has the same node key as another site.",
                "Each site must make its own keys: enrol that site again.",
            )
        known = state.get_node_id_by_public_key(key)
        admitted[key] = known or state.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, key, 0)
        state.names[admitted[key]] = site
    state.admitted = admitted
    return dict(zip(node_keys, admitted.values(), strict=True))
