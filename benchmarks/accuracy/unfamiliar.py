"""The share of each task's images that a finished release finds unfamiliar, and does not diagnose.

    python -m benchmarks accuracy/unfamiliar RUN DATA/breast DATA/echo DATA/fundus ...

RUN is the output of `fedward simulate` on the first task, of which only test images are shown.
"""

import argparse
from pathlib import Path

import fedward
from fedward.simulation.output import Output
from fedward_core.study.splits import Split
from tests.support.command import read_rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("task", type=Path, help="a folder with a subfolder for each site")
    parser.add_argument("others", type=Path, nargs="*", help="tasks of other modalities")
    parser.add_argument("--images", type=int, default=60, help="the most from each other task")
    given = parser.parse_args()
    output = Output(given.run)
    shown = {
        "members' test images": [
            site / row["file"]
            for site in filter(Path.is_dir, given.task.iterdir())
            for row in read_rows(output.site(site.name).splits)
            if row["split"] == Split.TEST
        ]
    }
    for other in given.others:
        files = sorted(f for kind in ("images", "videos") for f in other.glob(f"*/{kind}/*"))
        shown[other.name] = files[:: max(len(files) // given.images, 1)][: given.images]
    model = fedward.load(output.release)
    for name, files in shown.items():
        judged = sum(not row.unfamiliar for row in model.predict(*files).rows)
        print(f"{name:24} {1 - judged / len(files):6.1%} of {len(files)}", flush=True)
