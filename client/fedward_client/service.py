"""The site's long-running process, the same in a hospital and in a simulation."""

import threading
from contextlib import closing

from fedward_client.app import client_app
from fedward_client.fleet import run_node
from fedward_client.home import SiteHome
from fedward_client.site import OpenWork, Site


def run_site(home: SiteHome, address: str, open_work: OpenWork, stop: threading.Event) -> None:
    with closing(Site(home, open_work)) as site:
        run_node(client_app(site.gate.answer), address, home.authority, home.node_key, stop)
