"""The peer in the round benchmark: Flower's SecAgg+ on a stock deployment, with no training."""

import tempfile
from pathlib import Path

from benchmarks.stock_flower import stock_flower

ROUND_LIMIT_SECONDS = 900


def round_seconds(parameters: int, sites: int, rounds: int) -> list[float]:
    """The seconds that each round took, for one flat float32 array and three or more sites.

    The clock starts once every site is connected. A round whose result is not the sites' mean
    raises RuntimeError.
    """
    with tempfile.TemporaryDirectory() as folder, stock_flower(Path(folder)) as flower:
        for index in range(sites):
            flower.add_supernode(f"site-{index}", f"index={index}")
        seconds = flower.run(
            Path(__file__).with_name("apps.py"),
            {"parameters": parameters, "sites": sites, "rounds": rounds},
            timeout=rounds * ROUND_LIMIT_SECONDS,
        )
    return list(seconds)
