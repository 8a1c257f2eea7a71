import timm
from torch import nn


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.resnet = timm.create_model("resnet18", num_classes=3)
