"""The delay from an examination's going quiet to its report's being stored in the archive.

    python -m benchmarks speed/pacs [--model NAME --image-size N] [--images N] [--examinations N]

Each examination has synthetic stills of 640 by 480 pixels. The network has random weights, which
take as long as trained ones.
"""

import argparse
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from benchmarks.robustness.pacs_service import Service
from tests.support.dicom_peers import Archive, breast_scan, image, send

GOAL_SECONDS = 2.0
QUIET_SECONDS = 2
PATIENCE = 300


def wait_until(condition) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise RuntimeError("The service did not answer.")
        time.sleep(0.02)


def processor_seconds(process: psutil.Process) -> float:
    return sum(sum(each.cpu_times()[:2]) for each in (process, *process.children()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="test_resnet")
    parser.add_argument("--image-size", type=int, default=32)
    parser.add_argument("--images", type=int, default=4)
    parser.add_argument("--examinations", type=int, default=12)
    options = parser.parse_args()
    delays, work = [], []
    with ExitStack() as stack:
        archive = Archive().start()
        stack.callback(archive.stop)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fedward-")))
        network = {"model": options.model, "image_size": options.image_size}
        service = Service(folder, archive, QUIET_SECONDS, **network)
        stack.callback(service.kill)
        service.start()
        wait_until(lambda: time.sleep(0.5) or service.is_listening())
        process = psutil.Process(service.process.pid)
        for exam in range(options.examinations):
            scans = (
                Image.fromarray(breast_scan((exam, n), "benign")) for n in range(options.images)
            )
            images = [image(exam, n, np.asarray(s.resize((640, 480)))) for n, s in enumerate(scans)]
            if any(status != 0 for status in send(service.port, images)):
                raise RuntimeError(service.log.read_text())
            quiet_at, used = time.monotonic() + QUIET_SECONDS, processor_seconds(process)
            wait_until(lambda exam=exam: len(archive.copies) == 2 * (exam + 1))
            delays.append(time.monotonic() - quiet_at)
            work.append(processor_seconds(process) - used)
    print(
        f"{options.model} at {options.image_size} pixels, {options.images} images an examination: "
        f"median {statistics.median(delays):.2f} s, longest {max(delays):.2f} s "
        f"(goal {GOAL_SECONDS} s). The service's processor time: median "
        f"{statistics.median(work):.2f} s, most {max(work):.2f} s."
    )
    raise SystemExit(max(delays) > GOAL_SECONDS)
