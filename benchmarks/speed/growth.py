"""Every command that works through images, on the usual number of them and on ten times that.

    python -m benchmarks speed/growth [IMAGES]

The network is tiny, so that the times are of all that surrounds it. IMAGES is the usual number at
the largest of three sites, and in the folder of new patients.
"""

import argparse
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import yaml

import fedward
from benchmarks.support.comparison import Comparison, Setup, markdown
from benchmarks.support.stopwatch import timed
from fedward.demo.breast_images import CLASSES
from fedward.simulation.output import Output
from tests.support.command import COMMAND
from tests.support.small_study import TINY, write_pictures

USUAL = 500
FACTOR = 10
STUDY = TINY | {"name": "growth", "classes": list(CLASSES), "positive": CLASSES[-1]}
STUDY |= {"trainable": "head", "pooling": ["mean", "spread"], "unit": "patient"}


def compare(setup: Setup | None, images: int = USUAL) -> Iterator[Comparison]:
    usual, large = (dict(seconds(count)) for count in (images, FACTOR * images))
    for work, taken in large.items():
        name = f"{work}, on {FACTOR * images:,} images"
        yield Comparison(name, "s", taken, f"on {images:,}", usual[work], at_most=FACTOR)


def seconds(images: int) -> Iterator[tuple[str, float]]:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        sizes = {"a": images, "b": images // 4, "c": images // 4, "new": images}
        for seed, (name, count) in enumerate(sizes.items()):
            write_pictures(root / name, seed, count, images_a_patient=2, words={})
        (root / "study.yaml").write_text(yaml.safe_dump(STUDY))
        output, new = Output(root / "out"), root / "new"
        release, home, coordinator = output.release, output.site("a").path, output.coordinator.path
        sites = [f"--site={name}={name}" for name in "abc"]
        commands = {
            "check": ["a", "--study=study.yaml", "--out=checked"],
            "simulate": ["study.yaml", *sites, "--out=out"],
            "predict": [release, new, "--home", home, "--answers=answers.csv"],
            "drift": [new, "--home", home],
            "calibrate": [release, new, "--home=newcomer"],
            "export": [release, "--home", home, "--out=onnx"],
            "study report": ["--home", coordinator, "--out=paper"],
            "audit": [coordinator, "--against", home],
            "site status": ["--home", home],
            "site withdraw": ["p0-1", "--home", home],
            "prune": [coordinator, "--yes"],
        }
        for command, arguments in commands.items():
            with timed(f"{command}, {images:,}") as run:
                _fedward(root, *command.split(), *arguments)
            yield f"`{command}`", run.seconds
        call = partial(fedward.load(release, home=home).predict, new)
        with timed(f"Model.predict, {images:,}") as run:
            call()
        yield "`Model.predict`", run.seconds


def _fedward(folder: Path, *arguments: object) -> None:
    done = subprocess.run([*COMMAND, *arguments], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=int)
    print(markdown(compare(None, parser.parse_args().images)))
