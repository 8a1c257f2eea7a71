"""The grade's cut-offs on real images: members, degraded members, and another modality.

python -m benchmarks.drift_grade DATA RUN --cache FOLDER --foreign OTHER_MODALITY_FOLDER
"""

from pathlib import Path

import numpy as np

from benchmarks.drift_images import DEGRADATIONS, Run, parser
from fedward_client.data import load_inputs
from fedward_core.local import Integers
from fedward_core.splits import Split
from fedward_strategies.drift.federation import CUT_OFFS, FederationDistance, federation_distance

FOREIGN_IMAGES = 60


def row(label: str, found: FederationDistance) -> str:
    """Each graded figure, with the lower end of its interval in brackets."""
    figures = (
        f"{name} {each.value:.2f} ({each.low:.2f})" for name, each in found if name in CUT_OFFS
    )
    return (
        f"{label:32} {found.unfamiliar.patients:4} patients  {found.grade:8} {'  '.join(figures)}"
    )


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--foreign", type=Path, required=True, help="images of another modality")
    arguments = options.parse_args()
    run = Run(arguments)

    def show(label: str, features: np.ndarray, patients: Integers) -> None:
        outputs = run.outputs(features)
        found = federation_distance(outputs, patients, run.calibration, run.study.multi_label)
        print(row(label, found), flush=True)

    for name, site in run.sites.items():
        for kind in DEGRADATIONS:
            features = run.embed(site.dataset, site.indices[Split.TEST], kind)
            show(f"{name}, test, {kind}", features, site.cases[Split.TEST].patients)
    files = sorted(path for path in arguments.foreign.rglob("*") if path.is_file())
    files = files[:: max(len(files) // FOREIGN_IMAGES, 1)]
    foreign = load_inputs(files, run.study.preprocessing, arguments.cache / "foreign")
    everyone = np.arange(len(foreign.examples))
    show(arguments.foreign.name, run.embed(foreign, everyone.tolist()), everyone)


if __name__ == "__main__":
    main()
