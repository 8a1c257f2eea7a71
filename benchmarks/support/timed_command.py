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
        began, latest = time.perf_counter(), {}

        def note(activity: str, done: int, total: int) -> None:
            progress(activity, done, total)
            latest[activity] = time.perf_counter()

        predictions = model.predict(*inputs, progress=note, **options)
        scoring = latest["Scoring"] - latest["Reading images"]
        print(json.dumps({"call": time.perf_counter() - began, "scoring": scoring}), flush=True)
        return predictions

    return SimpleNamespace(predict=predict)


if __name__ == "__main__":
    with patch.object(fedward, "load", load_timed):
        main()
