"""Keeps each site's latest claim, so that a restored or copied home finds out what it is.

The coordinator cannot read a claim. It admits one process for each site, and shows any other
process the last claim of that one.
"""

import logging
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fedward_core.errors import FedwardError
from fedward_core.protocol.heartbeat import SILENT_SECONDS, EarlierClaim, HomeClaim

log = logging.getLogger(__name__)

SAVE_SECONDS = 5.0


class ClaimRegister:
    """The latest claim of each site, in memory and, with a `folder`, on disk."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._latest: dict[str, tuple[HomeClaim, float]] = {}
        self._saved: dict[str, HomeClaim] = {}
        for path in folder.glob("*.json") if folder else ():
            with suppress(FedwardError):  # The site's next request replaces a damaged one.
                self._latest[path.stem] = (HomeClaim.load(path), -math.inf)

    def contest(self, site: str, claim: HomeClaim) -> EarlierClaim | None:
        """Take the claim, or else give the one that stands in its way."""
        earlier, at = self._latest.get(site, (claim, 0.0))
        if earlier.process != claim.process and earlier.digest() != claim.replaces:
            return EarlierClaim(claim=earlier, is_live=time.monotonic() - at < SILENT_SECONDS)
        self._latest[site] = (claim, time.monotonic())
        return None

    def sign_off(self, site: str) -> None:
        if site in self._latest:
            self._latest[site] = (self._latest[site][0], -math.inf)

    @contextmanager
    def saving(self) -> Iterator[None]:
        """In a thread of its own, so that no request waits for the disk."""
        ended = threading.Event()

        def keep_saving() -> None:
            while not ended.wait(SAVE_SECONDS):
                self._save()
            self._save()

        thread = threading.Thread(target=keep_saving, name="claims", daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()

    def _save(self) -> None:
        for site, (claim, _) in self._latest.copy().items():
            if self._folder and self._saved.get(site) is not claim:
                self._saved[site] = claim
                try:
                    claim.save(self._folder / f"{site}.json")
                except OSError as error:
                    log.debug("Cannot store the claim of %s: %s", site, error)
