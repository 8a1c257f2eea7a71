"""A FLARE site that adds its number to one small tensor, and notes when each round reaches it."""

import json
import sys
import time
from pathlib import Path

import nvflare.client as flare
import torch
from network import Network

BIAS = "resnet.fc.bias"

network = Network()  # as a site that trained would, before its first round
flare.init()
name, moments, expected = flare.get_site_name(), [], None
while flare.is_running():
    model = flare.receive()
    moments.append(time.time())
    bias = model.params[BIAS]
    if expected is not None:
        torch.testing.assert_close(bias, expected)
    expected = bias + 2  # the mean of 1, 2 and 3
    if len(moments) == model.total_rounds:
        draft = Path(sys.argv[1], f"{name}.draft")
        draft.write_text(json.dumps(moments))
        draft.rename(draft.with_suffix(".json"))
    flare.send(flare.FLModel(params=model.params | {BIAS: bias + int(name[-1])}))
