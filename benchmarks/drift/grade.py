"""`unfamiliar` and the grade on real images: members, degraded members, and another modality.

python -m benchmarks drift/grade DATA RUN --cache FOLDER --foreign OTHER_MODALITY_FOLDER
"""

from pathlib import Path

import numpy as np

from benchmarks.drift.images import DEGRADATIONS, POOL, Run, parser
from fedward_client.data.study_data import StudyData
from fedward_core.arrays import Integers
from fedward_core.study.splits import Split
from fedward_core.training.data import Outputs
from fedward_strategies.drift.federation import (
    CUT_OFFS,
    FederationDistance,
    Grade,
    federation_distance,
)
from tests.client.data.loading import load_inputs

FOREIGN_IMAGES = 60


def row(label: str, found: FederationDistance) -> str:
    """Each graded figure, with the lower end of its interval in brackets."""
    figures = (
        f"{name} {each.value:.3f} ({each.low:.2f})" for name, each in found if name in CUT_OFFS
    )
    own = f"  own {found.own_distance.value:.2f}" if found.own_distance else ""
    alone = max(found.grades.values(), key=list(Grade).index)
    return (
        f"{label:32} {found.unfamiliar.patients:4} patients  {found.grade:8}"
        f"(by the release alone {alone:7})  {'  '.join(figures)}{own}"
    )


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--foreign", type=Path, required=True, help="images of another modality")
    arguments = options.parse_args()
    run = Run(arguments)

    files = sorted(path for path in arguments.foreign.rglob("*") if path.is_file())
    files = files[:: max(len(files) // FOREIGN_IMAGES, 1)]
    dataset = load_inputs(files, run.study.preprocessing, arguments.cache / "foreign")
    foreign = run.scored(dataset, range(len(dataset.examples)))

    def show(label: str, site: StudyData, outputs: Outputs, patients: Integers) -> None:
        taught, cases = run.split(site, Split.TRAIN)
        training = (taught.embeddings, cases.patients)
        found = federation_distance(outputs, patients, run.calibration, run.study, training)
        print(row(label, found), flush=True)

    for name, site in run.sites.items():
        outputs, cases = run.split(site, Split.TEST)
        show(f"{name}, test", site, outputs, cases.patients)
        show(
            f"{name}, given {arguments.foreign.name}", site, foreign, np.arange(len(foreign.logits))
        )
        if len(pool := run.held_out(site)) == POOL:
            for kind in DEGRADATIONS:
                show(f"{name}, {kind}", site, run.scored(site.dataset, pool, kind), np.arange(POOL))
