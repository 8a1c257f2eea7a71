"""One simulated site: `python -m fedward.simulation.site_process ADDRESS HOME`."""

import logging
import os
import sys
import threading
from pathlib import Path

from fedward_client.home import SiteHome
from fedward_client.runtime.service import run_site
from fedward_core.process import gc_frozen_imports


def main() -> None:
    address, home = sys.argv[1:]
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with gc_frozen_imports():
        from fedward_client.runtime.study_work import StudyWork
    run_site(SiteHome(Path(home)), address, StudyWork, threading.Event())


def _end_with_parent() -> None:
    """The parent holds the other end of stdin, which closes even if it is killed outright."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    main()
