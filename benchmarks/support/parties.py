"""The coordinator and the sites as real processes, forked from one that has done the imports."""

import logging
import multiprocessing
import threading
from collections.abc import Callable
from multiprocessing.process import BaseProcess

import torch

from fedward_client.home import SiteHome
from fedward_client.runtime.executor import OpenWork
from fedward_client.runtime.service import run_site

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [__name__, "fedward_client.runtime.study_work", "tests.support.served", "torch._dynamo"]
)


class Parties:
    """Kills whatever it has started when its block ends."""

    def __init__(self) -> None:
        self._processes: dict[str, BaseProcess] = {}

    def start(self, name: str, main: Callable[..., None], *arguments: object) -> None:
        self._processes[name] = FORKS.Process(target=main, args=arguments, name=name)
        self._processes[name].start()

    def kill(self, name: str) -> None:
        process = self._processes.pop(name)
        if not process.is_alive():
            raise RuntimeError(f"{name} had ended by itself, with status {process.exitcode}")
        process.kill()
        process.join()

    def __enter__(self) -> "Parties":
        return self

    def __exit__(self, *error: object) -> None:
        for process in self._processes.values():
            process.kill()
            process.join()


def site_main(home: SiteHome, address: str, open_work: OpenWork) -> None:
    logging.basicConfig(filename=home.path.with_suffix(".log"))
    torch.set_num_threads(1)
    run_site(home, address, open_work, threading.Event())
