"""Fine-tuning and FedAvg as the tutorials write them, with nothing of fedward's.

    python -m benchmarks.peers.tutorial SITES.json

The file gives each site's `train` and `test` pairs of path and class. This prints the mean site
AUC of the last class.
"""

import copy
import json
import sys
from collections.abc import Sequence
from pathlib import Path

import timm
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

MODEL, SIZE, BATCH, RATE, ROUNDS = "resnet18", 224, 32, 3e-4, 6

Labelled = Sequence[tuple[str, int]]


class Images(Dataset):
    def __init__(self, files: Labelled, flips: bool) -> None:
        self.files = files
        self.transform = transforms.Compose(
            [
                transforms.Resize((SIZE, SIZE)),
                transforms.RandomHorizontalFlip(0.5 if flips else 0),
                transforms.ToTensor(),
                transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
            ]
        )

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        path, label = self.files[index]
        return self.transform(Image.open(path).convert("RGB")), label


def pretrained(classes: int) -> nn.Module:
    torch.manual_seed(0)
    return timm.create_model(MODEL, pretrained=True, num_classes=classes)


def train_epoch(model: nn.Module, files: Labelled, bfloat16: bool = False) -> None:
    optimiser = torch.optim.Adam(model.parameters(), RATE)
    model.train()
    for images, labels in DataLoader(Images(files, flips=True), BATCH, shuffle=True):
        optimiser.zero_grad()
        with torch.autocast("cpu", enabled=bfloat16):
            loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimiser.step()


def fedavg(sites: Sequence[Labelled]) -> nn.Module:
    model = pretrained(1 + max(label for files in sites for _, label in files))
    total = sum(map(len, sites))
    for _ in range(ROUNDS):
        mean = dict.fromkeys(model.state_dict(), 0)
        for files in sites:
            local = copy.deepcopy(model)
            train_epoch(local, files)
            for name, tensor in local.state_dict().items():
                mean[name] = mean[name] + tensor * len(files) / total
        model.load_state_dict(mean)
    return model


@torch.no_grad()
def auc(model: nn.Module, files: Labelled) -> float:
    model.eval()
    batches = DataLoader(Images(files, flips=False), BATCH)
    chances = torch.cat([model(images).softmax(1) for images, _ in batches])
    return roc_auc_score([label == chances.shape[1] - 1 for _, label in files], chances[:, -1])


def main() -> None:
    sites = json.loads(Path(sys.argv[1]).read_text())
    model = fedavg([site["train"] for site in sites])
    print(sum(auc(model, site["test"]) for site in sites) / len(sites))


if __name__ == "__main__":
    main()
