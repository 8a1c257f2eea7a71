"""What 30 MC-dropout passes cost beside one plain pass, an image at a time as `predict` scores.

OMP_NUM_THREADS=1 python -m benchmarks.dropout_cost RUN
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch

from fedward.simulation.output import Output
from fedward_client.training.features import features_of
from fedward_core.progress import silent
from fedward_core.study.release import read_release
from fedward_strategies.recipes import network_of

IMAGES = 25


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the output of a finished simulation")
    release = read_release(Output(parser.parse_args().run).release)
    network, size = network_of(release.study, release.weights), release.study.image_size
    network.to(memory_format=torch.channels_last)
    packed = {}
    pixels = np.random.default_rng(0).integers(0, 256, (1, size, size, 3), np.uint8)

    def seconds(with_dropout: bool) -> float:
        start = time.process_time()
        features = features_of(network, lambda _: pixels, 1, silent, packed)
        if with_dropout:
            network.outputs(features, 1.0)
        else:
            network.logits(torch.from_numpy(features))
        return time.process_time() - start

    plain, many = np.median([(seconds(False), seconds(True)) for _ in range(IMAGES)], axis=0)
    print(
        f"One pass {1000 * plain:.1f} ms, 30 passes {1000 * many:.1f} ms: {many / plain:.2f} times"
    )


if __name__ == "__main__":
    main()
