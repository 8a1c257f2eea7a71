"""One secure round without training, side by side with Flower's SecAgg+.

    python -m benchmarks.round_overhead [--parameters N] [--sites N] [--no-peer]

Ours is the product's whole path: processes, TLS, signatures, masks, and every durable write.
"""

import argparse
import os
import statistics
import tempfile
import time
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import numpy as np

from benchmarks import flower_secagg
from benchmarks.idle_site import STEP
from fedward.simulation.federation import run_federation
from fedward.simulation.layout import Output
from fedward_client.consent import approve, join
from fedward_client.home import DataSource
from fedward_core.charter import Charter
from fedward_core.ledger import Ledger
from fedward_core.messages import Request
from fedward_core.splits import Split
from fedward_core.study import Study
from fedward_core.weights import Layout, Role, Tensor
from fedward_server.collector import Collector
from fedward_server.conversation import Conversation, Exchange
from fedward_server.launch import launch
from fedward_strategies.driver import Count, Model, State, Total, drive
from fedward_strategies.evidence import History
from fedward_strategies.stages.train import TrainStage

GOAL = 0.1


def round_seconds(parameters: int, sites: int, rounds: int) -> list[float]:
    """Each round from its request to the next one's. The first includes start-up, and is cut."""
    study = Study(name="overhead", modality="echo", classes=("a", "b"), rounds=rounds + 1)
    tensor = Tensor(name="weights", shape=(parameters,), role=Role.TRAINED)
    layout = Layout(tensors=(tensor,), embedding_width=1)
    weights = np.zeros(parameters, np.float32)
    os.environ["PYTHONPATH"] = str(Path(__file__).resolve().parents[1])
    with tempfile.TemporaryDirectory() as folder:
        output = Output(Path(folder))
        coordinator = output.coordinator.identity().public_key
        names = [f"site-{number}" for number in range(sites)]
        keys = {name: join(output.site(name), name, coordinator) for name in names}
        charter = launch(output.coordinator, study, keys, layout, weights)
        for name in names:
            approve(output.site(name), charter, DataSource(folder=output.path), "0" * 64)
        state = State(Model.of(weights), counts={Split.TRAIN: Count(sites, sites, sites)})
        moments = run_federation(
            output, names, lambda ex: _train(output, charter, state, ex), "benchmarks.idle_site"
        )
    return [end - start for start, end in pairwise(moments[1:])]


def _train(output: Output, charter: Charter, state: State, exchange: Exchange) -> list[float]:
    home = output.coordinator
    moments = []
    with closing(Ledger(home.ledger, home.identity())) as ledger:
        conversation = Conversation(charter, ledger, exchange)
        collector = Collector(conversation, home.study(charter.digest()), History(charter, []))

        def source(request: Request, state: State) -> Total | None:
            moments.append(time.perf_counter())
            return collector.total(request, state)

        state = drive([TrainStage(charter.study, charter.layout)], state, source)
        moments.append(time.perf_counter())
    if not np.allclose(state.model.weights, charter.study.rounds * STEP, rtol=1e-3):
        raise RuntimeError("the rounds did not average the sites' updates")
    return moments


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parameters", type=int, default=11_200_000)
    parser.add_argument("--sites", type=int, default=3)
    parser.add_argument("--no-peer", action="store_true", help="time fedward alone")
    options = parser.parse_args()
    ours = round_seconds(options.parameters, options.sites, rounds=7)
    print(f"fedward:        median {statistics.median(ours):.2f} s of {np.round(ours, 2)}")
    if options.no_peer:
        return
    theirs = flower_secagg.round_seconds(options.parameters, options.sites, rounds=3)
    print(f"Flower SecAgg+: median {statistics.median(theirs):.2f} s of {np.round(theirs, 2)}")
    ratio = statistics.median(ours) / statistics.median(theirs)
    print(f"Ratio {ratio:.3f} ({1 / ratio:.0f} times as fast); the goal is at most {GOAL}.")
    raise SystemExit(ratio > GOAL)


if __name__ == "__main__":
    main()
