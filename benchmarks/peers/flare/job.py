"""Builds the job and submits it, as FLARE's examples do. It runs in the peers' environment."""

import sys
import time
from pathlib import Path

from network import Network
from nvflare.app_opt.pt.recipes.fedavg import FedAvgRecipe
from nvflare.recipe import ProdEnv

kit, admin, sites, rounds, folder = sys.argv[1:]
recipe = FedAvgRecipe(
    model=Network(),
    min_clients=int(sites),
    num_rounds=int(rounds),
    train_script="client.py",
    train_args=folder,
)
Path(folder, "submitted").write_text(str(time.time()))
recipe.execute(ProdEnv(kit, login_timeout=60, username=admin))
