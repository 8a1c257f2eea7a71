"""`fedward export`"""

from pathlib import Path
from typing import Annotated

import typer

from fedward.cli import console
from fedward.cli.predict import Confidence, Home, ReleaseFolder, Strict, home_for


def export(
    release: ReleaseFolder,
    out: Annotated[Path, typer.Option(help="A new folder for the model and its description.")],
    home: Home = None,
    confidence: Confidence = None,
    strict: Strict = False,
    as_json: console.Json = False,
    verbose: console.Verbose = False,
) -> None:
    """Write a release as an ONNX model, with its classes, thresholds and preprocessing."""
    from fedward_client.inference.decision_rule import rule_for
    from fedward_core.study.release import MODEL_CARD_FILE, read_release

    verified = read_release(release)
    rule = rule_for(verified.manifest, home_for(release, home), confidence, strict)
    with console.progress_bar() as progress:
        progress("Tracing and checking the network", 0, 1)
        from fedward_client.inference import export as client

        description = client.export(verified, (release / MODEL_CARD_FILE).read_bytes(), rule, out)
    if as_json:
        console.print_json({"folder": str(out.absolute()), **description.model_dump(mode="json")})
        return
    console.out.print(
        f"Written to {out / client.MODEL_FILE}, with {client.DESCRIPTION_FILE} and the model card. "
        f"ONNX Runtime agrees with PyTorch to {description.largest_difference:.1g}."
    )
    for note in description.notes:
        console.err.print(note)
