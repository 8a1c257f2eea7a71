"""Segmentation as MONAI's 2D tutorial trains it, with nothing of fedward's.

    python monai_loop.py IMAGES.json

The file gives `size`, `epochs`, and the `train` and `judged` records of `image` and `mask`. This
prints the seconds of reading and training so far, and the mean Dice, after each epoch.

The network, the loss, the optimiser and the eight images of a step are the tutorial's. Two things
favour it: images are decoded once, and are whole and upright in place of cropped and turned.
"""

import json
import sys
import time
from pathlib import Path

import torch
from monai import data, losses, metrics, networks, transforms, utils

KEYS = ["image", "mask"]


def batches(files: list[dict[str, str]], size: int, shuffle: bool) -> data.DataLoader:
    steps = [
        transforms.LoadImaged(
            KEYS, reader="PILReader", converter=lambda image: image.convert("L"), image_only=True
        ),
        transforms.EnsureChannelFirstd(KEYS),
        transforms.ScaleIntensityd(KEYS),
        transforms.Resized(KEYS, (size, size)),
        transforms.AsDiscreted("mask", threshold=0.5),
        transforms.ToTensord(KEYS, track_meta=False),
    ]
    cached = data.CacheDataset(files, transforms.Compose(steps), progress=False)
    return data.DataLoader(cached, batch_size=8, shuffle=shuffle)


@torch.no_grad()
def mean_dice(model: torch.nn.Module, judged: data.DataLoader) -> float:
    dice = metrics.DiceMetric()
    for batch in judged:
        dice(model.eval()(batch["image"]) > 0, batch["mask"])
    return dice.aggregate().item()


def main() -> None:
    given = json.loads(Path(sys.argv[1]).read_text())
    utils.set_determinism(0)
    judged, began = batches(given["judged"], given["size"], False), time.perf_counter()
    training = batches(given["train"], given["size"], True)
    model = networks.nets.UNet(2, 1, 1, (16, 32, 64, 128, 256), (2, 2, 2, 2), num_res_units=2)
    loss, optimiser = losses.DiceLoss(sigmoid=True), torch.optim.Adam(model.parameters(), 1e-3)
    seconds, curve = 0.0, []
    for _ in range(given["epochs"]):
        model.train()
        for batch in training:
            optimiser.zero_grad()
            loss(model(batch["image"]), batch["mask"]).backward()
            optimiser.step()
        seconds += time.perf_counter() - began
        curve.append((seconds, mean_dice(model, judged)))
        began = time.perf_counter()
    print(json.dumps(curve))


if __name__ == "__main__":
    main()
