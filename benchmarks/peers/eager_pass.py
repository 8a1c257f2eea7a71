"""A release's network as a PyTorch user would run it: timm's model, eagerly, in batches of 32.

    python -m benchmarks.peers.eager_pass RELEASE FOLDER

It reads through fedward's reader, as the same scores need the same pixels. It verifies nothing and
gives no uncertainty. It prints the logits and the seconds of each part, as JSON.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import safetensors.torch
import timm
import torch

from benchmarks.support.stopwatch import timed
from fedward_core.study.release import MANIFEST_FILE, WEIGHTS_FILE, SignedManifest
from tests.client.data.loading import load_inputs

BATCH = 32


@torch.no_grad()
def main() -> None:
    release, folder = map(Path, sys.argv[1:])
    study = SignedManifest.load(release / MANIFEST_FILE).manifest.charter.study
    weights = safetensors.torch.load_file(release / WEIGHTS_FILE)
    mean, std = weights.pop("pixel_mean"), weights.pop("pixel_std")
    options = {"img_size": study.image_size} if study.model.startswith("vit") else {}
    classes = 0 if study.is_frozen else len(study.classes)
    model = timm.create_model(study.model, num_classes=classes, **options).eval()
    head = f"{model.pretrained_cfg['classifier']}."
    model.load_state_dict(
        {
            name.replace("head.", head).removeprefix("backbone."): each
            for name, each in weights.items()
            if classes or name.startswith("backbone.")
        }
    )
    with tempfile.TemporaryDirectory() as cache:
        with timed("Reading for the eager pass") as reading:
            dataset = load_inputs([folder], study.preprocessing, Path(cache))
        logits = []
        with timed("The eager pass") as scoring:
            for rows in torch.arange(len(dataset.examples)).split(BATCH):
                pixels = np.concatenate([dataset.pixels(row) for row in rows.tolist()])
                # In the usual layout, as torchvision's ToTensor gives it.
                frames = torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous() / 255
                logits += model((frames - mean) / std)[:, :classes].tolist()
    print(json.dumps({"logits": logits, "reading": reading.seconds, "scoring": scoring.seconds}))


if __name__ == "__main__":
    main()
