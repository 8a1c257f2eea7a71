"""Every examination is answered exactly once, though the service is killed and the PACS goes away.

    python -m benchmarks robustness/pacs_kills [--examinations N] [--kills N] [--seed N]

The sender repeats an image until it is acknowledged, as a PACS does, and sends one in ten twice.
The archive keeps every copy that it gets, so a second answer cannot hide behind the first.
"""

import argparse
import hashlib
import random
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack
from io import BytesIO
from pathlib import Path

import pydicom

from benchmarks.robustness.pacs_service import Service
from fedward_client.pacs.spool import spools_of
from tests.support.dicom_peers import Archive, image, send, study_uid, values_of

QUIET_SECONDS = 10
EXAMS_AN_ASSOCIATION = 10
PATIENCE = 3600


class CountingArchive(Archive):
    """Keeps hashes in place of objects, and of each report how many images it answers."""

    def __init__(self) -> None:
        super().__init__()
        self.objects: Counter[tuple[str, str]] = Counter()
        self.images_answered: dict[str, int] = {}

    def keep(self, instance: str, content: bytes) -> None:
        if not self.copies[instance]:
            header = pydicom.dcmread(BytesIO(content), stop_before_pixels=True)
            self.objects[header.StudyInstanceUID, header.Modality] += 1
            if header.Modality == "SR":
                sources = values_of(header, "Source of Measurement")
                self.images_answered[header.StudyInstanceUID] = len(sources)
        self.copies[instance].append(hashlib.sha256(content).digest())


def images_in(exam: int) -> int:
    return 1 + exam % 4 // 3


def send_all(port: int, examinations: int, sent: list[int]) -> None:
    for first in range(0, examinations, EXAMS_AN_ASSOCIATION):
        exams = range(first, min(first + EXAMS_AN_ASSOCIATION, examinations))
        waiting = [image(exam, n + 1) for exam in exams for n in range(images_in(exam))]
        waiting.append(image(max(0, first - 50)))
        while waiting := [i for i, s in zip(waiting, send(port, waiting), strict=True) if s != 0]:
            time.sleep(0.3)
        sent.extend(exams)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examinations", type=int, default=1000)
    parser.add_argument("--kills", type=int, default=12)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    count, draw = options.examinations, random.Random(options.seed)
    # By progress and not by the clock, so that kills fall throughout on a machine of any speed.
    moments = sorted(draw.uniform(0, 2 * count) for _ in range(options.kills))
    sent: list[int] = []
    with ExitStack() as stack:
        archive = CountingArchive().start()
        stack.callback(archive.stop)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fedward-")))
        service = Service(folder, archive, QUIET_SECONDS)
        stack.callback(service.kill)
        service.start()
        threading.Thread(target=send_all, args=(service.port, count, sent), daemon=True).start()
        began, outage, is_away, kills = time.monotonic(), (0.3 * count, 0.6 * count), False, 0

        def is_done() -> bool:
            backlogs = (spool.backlog() for spool in spools_of(service.home))
            return len(sent) == count and not any(b.examinations or b.results for b in backlogs)

        while not is_done():
            if time.monotonic() - began > PATIENCE or service.process.poll() is not None:
                raise RuntimeError(f"It did not finish:\n{service.log.read_text()[-2000:]}")
            if is_away != (outage[0] <= len(sent) < outage[1]):
                archive.start() if is_away else archive.stop()
                is_away = not is_away
            progress = len(sent) + len(archive.images_answered)
            if moments and progress >= moments[0] and service.is_listening():
                time.sleep(draw.uniform(0, 1))
                service.kill()
                service.start()
                kills, moments = kills + 1, moments[1:]
            time.sleep(0.5)
        log = service.log.read_text()

    wrong = [
        exam
        for exam in range(count)
        if [archive.objects[study_uid(exam), kind] for kind in ("SR", "OT")] != [1, 1]
        or archive.images_answered[study_uid(exam)] != images_in(exam)
    ]
    repeats = [copies for copies in archive.copies.values() if len(copies) > 1]
    differing = sum(len(set(copies)) > 1 for copies in repeats)
    print(
        f"{count} examinations, {kills} kills, and the archive away while 30% were sent: "
        f"{count - len(wrong)} have exactly one report and one summary image, of all their images. "
        f"{len(repeats)} objects were sent again, of which {differing} differed. "
        f"Outages that the service logged: {log.count('does not answer')}. "
        f"Drift reports: {log.count('Drift report:')}. Tracebacks: {log.count('Traceback')}. "
        f"{time.monotonic() - began:.0f} s."
    )
    raise SystemExit(bool(wrong or differing))
