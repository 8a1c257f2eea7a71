"""The app bundle. Each site adds its own step to the model, so the mean is known."""

import json
import time
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Context
from flwr.client import Client, NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.common import NDArrays, Scalar, ndarrays_to_parameters
from flwr.server import LegacyContext, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.server.workflow.constant import MAIN_PARAMS_RECORD
from flwr.serverapp import Grid, ServerApp

STEP = 0.01
EXAMPLES = 1000  # SecAgg+'s default largest weight, at which it quantises most finely
TOLERANCE = 1e-4


class Site(NumPyClient):
    def __init__(self, index: int) -> None:
        self._step = np.float32(STEP * (index + 1))

    def fit(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[NDArrays, int, dict[str, Scalar]]:
        return [parameters[0] + self._step], EXAMPLES, {}


def make_site(context: Context) -> Client:
    return Site(int(context.node_config["index"])).to_client()


client = ClientApp(client_fn=make_site, mods=[secaggplus_mod])
server = ServerApp()


@server.main()
def run(grid: Grid, context: Context) -> None:
    parameters, sites, rounds = (
        int(context.run_config[key]) for key in ("parameters", "sites", "rounds")
    )
    start = np.random.default_rng(0).uniform(-1, 1, parameters).astype(np.float32)
    strategy = FedAvg(
        fraction_evaluate=0,
        min_fit_clients=sites,
        min_available_clients=sites,
        initial_parameters=ndarrays_to_parameters([start]),
    )
    legacy = LegacyContext(context, ServerConfig(num_rounds=rounds), strategy)
    secure_round = SecAggPlusWorkflow(num_shares=sites, reconstruction_threshold=sites - 1)
    spans: list[tuple[float, float]] = []

    def model() -> NDArrays:
        return legacy.state.array_records[MAIN_PARAMS_RECORD].to_numpy_ndarrays()

    def timed_round(grid: Grid, context: Context) -> None:
        legacy.client_manager.wait_for(sites, timeout=600)
        expected = model()[0] + STEP * (sites + 1) / 2
        began = time.time()
        secure_round(grid, context)
        spans.append((began, time.time()))
        np.testing.assert_allclose(model()[0], expected, rtol=0, atol=TOLERANCE)
        # SecAgg+ returns float64, which would double the next round's download.
        legacy.state[MAIN_PARAMS_RECORD] = ArrayRecord([model()[0].astype(np.float32)])

    DefaultWorkflow(fit_workflow=timed_round)(grid, legacy)
    Path(str(context.run_config["result"])).write_text(json.dumps(spans))
