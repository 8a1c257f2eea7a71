"""A site of 200,000 images completes a study with a small network, in under 4 GB of memory.

    python -m benchmarks robustness/large_site [--images N] [--model NAME] [--folder DIR]

One process reads the export as `site approve` does, and then is the large site, two small ones and
the coordinator. So its peak is a bound on the site's. A `--folder` keeps the export and the image
cache for another run. The images are 32 pixels square, two to a patient.
"""

import argparse
import gc
import resource
import shutil
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
from PIL import Image

from fedward.simulation.output import Output
from fedward.simulation.prepare import prepare
from fedward_client.home import DataSource
from fedward_client.runtime.forecast import forecast
from fedward_client.runtime.router import MessageRouter
from fedward_client.runtime.study_work import StudyWork
from fedward_core.files import write_csv
from fedward_core.progress import silent
from fedward_strategies.recipes.study_file import new_study
from tests.support.run_study import run_study

GOAL_GB = 4
STUDY = new_study(
    name="large",
    modality="chest-xray",
    classes=("dark", "bright"),
    positive="bright",
    model="test_resnet",
    pretrained=False,
    trainable="head",
    image_size=32,
)


def write_export(folder: Path, count: int, seed: int) -> Path:
    if (folder / "labels.csv").exists():
        return folder
    random, rows = np.random.default_rng(seed), []
    for number in range(count):
        label, file = number // 2 % 2, f"{number // 1000}/{number}.bmp"
        coarse = Image.fromarray(random.integers(30, 170, (16, 16), np.uint8) + 30 * label)
        if number % 1000 == 0:
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
        coarse.resize((32, 32), Image.Resampling.BILINEAR).save(folder / file)
        rows.append((file, STUDY.classes[label], f"{folder.name}-{number // 2}"))
    write_csv(folder / "labels.csv", ("file", "label", "patient"), rows)
    return folder


def peak_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def note(step: str) -> None:
    print(f"{step}: peak {peak_gb():.2f} GB, {time.process_time():.0f} s of processor", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=200_000)
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--model", default=STUDY.model, help="any of timm's, with random weights")
    options = parser.parse_args()
    study = STUDY.model_copy(update={"model": options.model})
    with ExitStack() as stack:
        root = options.folder or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        sizes = {f"large-{options.images}": options.images, "second": 400, "third": 400}
        large = next(iter(sizes))
        sources = {
            name: DataSource(folder=write_export(root / name, count, seed))
            for seed, (name, count) in enumerate(sizes.items())
        }
        note("Wrote the export")
        shutil.rmtree(root / "out", ignore_errors=True)
        output, caches = Output(root / "out"), {name: root / "caches" / name for name in sizes}
        charter, data = prepare(study, sources, output, silent, caches=caches)
        home = output.site(large)
        print(*forecast(home, charter, data[large].dataset.examples).lines(), sep="\n")
        used = len(data[large].dataset.examples)
        del data
        gc.collect()
        note(f"Read {used} images")
        home.policy_file.write_text(home.policy().model_copy(update={"max_share": 1}).as_yaml())
        sites = {
            name: stack.enter_context(closing(MessageRouter(output.site(name), StudyWork)))
            for name in sizes
        }
        stages: list[str] = []

        def exchange(packets, needed):
            return ((name, sites[name].gate.answer(packet)) for name, packet in packets.items())

        def observe(request, *_) -> None:
            if request.step.stage not in stages:
                stages.append(request.step.stage)
                note(f"Reached {stages[-1]}")

        run_study(output.coordinator, charter, exchange, output.release, observe)
        note(f"Finished, with the site's report (goal {GOAL_GB} GB)")
    raise SystemExit(peak_gb() > GOAL_GB or used < options.images)
