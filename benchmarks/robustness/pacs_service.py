"""A small finished study, and the command that serves its release to a PACS on loopback."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

from pynetdicom import AE

from fedward_strategies.recipes.study_file import new_study
from tests.support import small_study
from tests.support.command import COMMAND
from tests.support.dicom_peers import LOOPBACK, Archive, free_port

VERIFICATION = "1.2.840.10008.1.1"


class Service:
    """`fedward pacs` in a process of its own, on a release of synthetic breast scans."""

    def __init__(self, folder: Path, archive: Archive, quiet: float, **settings: object) -> None:
        keys = small_study.TINY | {"name": "pacs", "classes": small_study.CLASSES, "rounds": 2}
        keys |= {"positive": ("benign", "malignant"), "unit": "exam", "compare_alone": False}
        keys |= {"trainable": "head", "pooling": ("mean", "spread")} | settings
        output = small_study.finished(folder, new_study(**keys), words={}, images_a_patient=1)
        self.home, self.port = output.site("large"), free_port()
        if reasons := self.home.studies()[0].manifest().unfit_reasons:
            raise RuntimeError(f"The release is unfit, so nothing would be scored: {reasons}")
        self.log = folder / "pacs.log"
        options = (
            f"--listen {LOOPBACK}:{self.port} --allow PACS --send-to {archive} --quiet {quiet}"
        )
        self._command: Sequence[str | Path] = [
            *(*COMMAND, "pacs", output.release, "--home", self.home.path, *options.split())
        ]
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log)

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def is_listening(self) -> bool:
        if self.process and self.process.poll() is not None:
            raise RuntimeError(f"The service has ended:\n{self.log.read_text()[-2000:]}")
        entity = AE("PACS")
        entity.add_requested_context(VERIFICATION)
        association = entity.associate(LOOPBACK, self.port, ae_title="FEDWARD")
        is_up = association.is_established
        association.release()
        return is_up
