"""Small made-up site folders: a bright patch on the left, on the right, both or neither."""

import numpy as np
from PIL import Image

STUDY = """\
name: patches <b>
modality: chest-xray
classes: [left, right]
model: test_resnet
pretrained: false
image_size: 32
rounds: 4
local_epochs: 5
learning_rate: 0.003
"""


def write_site(folder, seed, patients=60, multi_label=False):
    random = np.random.default_rng(seed)
    folder.mkdir(parents=True)
    rows = ["file,patient,label"]
    for number in range(patients):
        present = random.random(2) < 0.5 if multi_label else np.arange(2) == number % 2
        pixels = random.integers(40, 100, (40, 40), np.uint8)
        pixels[14:26, 4:14] += np.uint8(150 * present[0])
        pixels[6:34:4, 24:36] += np.uint8(150 * present[1])
        name = f"{number}.{'png' if number % 2 else 'jpg'}"
        Image.fromarray(pixels).save(folder / name)
        label = "|".join(np.array(["left", "right"])[present]) or "No Finding"
        rows.append(f"{name},PRIVATE-{seed}-{number},{label}")
    (folder / "labels.csv").write_text("\n".join(rows))


def write_study(folder, multi_label=False):
    """Returns the arguments of `fedward simulate`."""
    (folder / "study.yaml").write_text(f"{STUDY}multi_label: {multi_label}\n")
    arguments = ["simulate", folder / "study.yaml", "--out", folder / "out"]
    for seed, name in enumerate("abc"):
        write_site(folder / name, seed, multi_label=multi_label)
        arguments += ["--site", f"{name}={folder / name}"]
    return arguments
