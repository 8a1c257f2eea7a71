"""The `fedward` command, which also prints the seconds of `Model.predict` and of its scoring."""

import json
import time
from types import SimpleNamespace
from unittest.mock import patch

import fedward
from fedward.cli import main
from fedward_core.progress import Progress


def load_timed(*arguments: object, load=fedward.load, **options: object) -> SimpleNamespace:
    model = load(*arguments, **options)

    def predict(*inputs: object, progress: Progress, **options: object) -> "fedward.Predictions":
        began = latest = time.perf_counter()
        scoring = 0.0

        def note(activity: str, done: int, total: int) -> None:
            """Reading and scoring take turns, so each step's time goes to its activity."""
            nonlocal latest, scoring
            progress(activity, done, total)
            before, latest = latest, time.perf_counter()
            scoring += (latest - before) * (activity == "Scoring")

        predictions = model.predict(*inputs, progress=note, **options)
        print(json.dumps({"call": time.perf_counter() - began, "scoring": scoring}), flush=True)
        return predictions

    return SimpleNamespace(predict=predict, study=model.study, notes=model.notes)


if __name__ == "__main__":
    with patch.object(fedward, "load", load_timed):
        main()
