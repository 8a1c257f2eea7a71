"""The sites of a simulation: `python -m fedward.simulation.site_process OUT`.

It imports PyTorch once, reads a `Launch` from stdin, and forks a process for each site. When one
of them ends, it prints a line that says so and ends the others.
"""

import logging
import os
import signal
import sys
import threading
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from fedward.simulation.cores import CoreShare
from fedward.simulation.output import Output
from fedward.simulation.processes import Launch, log_of
from fedward_client.home import SiteHome
from fedward_client.runtime.service import run_site
from fedward_core.process import gc_frozen_imports, retain_heap

SHARED_MODULES = (
    "fedward_client.runtime.study_work",
    "matplotlib.figure",
    "matplotlib.backends.backend_svg",
)


def main() -> None:
    output = Output(Path(sys.argv[1]))
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    with gc_frozen_imports():
        for module in SHARED_MODULES:
            import_module(module)
    if not (line := sys.stdin.buffer.readline()):
        os._exit(1)
    launch, sites = Launch.model_validate_json(line), dict[int, str]()
    for name, share in launch.shares.items():
        if not (pid := os.fork()):
            _run(output.site(name), launch.address, share)
        sites[pid] = name
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        pid, status = os.wait()
        print(sites.pop(pid), os.waitstatus_to_exitcode(status), flush=True)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        # A site's state is durable at every instant, so there is nothing to wait for.
        for pid in sites:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
        os._exit(0)


def _run(home: SiteHome, address: str, share: CoreShare) -> None:
    import torch

    from fedward_client.runtime.study_work import StudyWork

    try:
        with log_of(home).open("ab") as log:
            os.dup2(log.fileno(), sys.stdout.fileno())
            os.dup2(log.fileno(), sys.stderr.fileno())
        threading.Thread(target=_end_with_simulation, daemon=True).start()
        with suppress(OSError):  # A sandbox may forbid it, which costs only time.
            os.nice(share.niceness)
        torch.set_num_threads(share.threads)
        with retain_heap():
            run_site(home, address, StudyWork, threading.Event())
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _end_with_simulation() -> None:
    """It holds the other end of stdin, which closes even if it is killed outright."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    main()
