"""`fedward predict`"""

import json
import os
import signal
import threading
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import fedward
from fedward.cli.console import Json, Verbose, err, out, print_json, progress_bar
from fedward_core.errors import InputError
from fedward_core.process import gc_frozen_imports

ReleaseFolder = Annotated[Path, typer.Argument(help="The release folder that a study wrote.")]
Home = Annotated[
    Path | None,
    typer.Option(
        help="A site's home, to use that site's own thresholds and model. Default: FEDWARD_HOME, "
        "if it has thresholds for the release."
    ),
]
Confidence = Annotated[
    float | None,
    typer.Option(min=0.5, max=0.999, help="Another of the release's confidences, such as 0.9."),
]
Strict = Annotated[
    bool,
    typer.Option("--strict", help="Rule nothing out unless the full promise holds at this site."),
]

_IN_WORDS = {
    "negative": "negative, ruled out",
    "undecided": "undecided, work up",
    "positive": "positive, work up",
    "cannot assess": "cannot assess, work up",
}


def home_for(release: Path, given: Path | None) -> Path | None:
    """FEDWARD_HOME may also be a coordinator's, or a site's that has not calibrated the release."""
    from fedward_client.home import SiteHome
    from fedward_client.inference.releases import has_thresholds

    usual = os.environ.get("FEDWARD_HOME")
    if given or not (usual and has_thresholds(SiteHome(Path(usual)), release)):
        return given
    err.print(f"Using the site's own thresholds and model, from FEDWARD_HOME ({usual}).")
    return Path(usual)


def _require_writable(path: Path) -> None:
    """Asked first, since predicting may take hours."""
    folder = next(each for each in path.absolute().parents if each.exists())
    if path.is_dir() or not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise InputError(f"Cannot write {path}.", "Name a file in a folder that you may write to.")


def predict(
    release: ReleaseFolder,
    inputs: Annotated[list[Path], typer.Argument(help="Images, clips, or folders of them.")],
    csv: Annotated[
        Path | None, typer.Option(help="Write a CSV file with a row for each file.")
    ] = None,
    answers: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a CSV file with the decisions."),
    ] = None,
    explain: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Write heat maps to this folder. They show the original images, with any name "
            "that is burnt into them.",
        ),
    ] = None,
    masks: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write the model's outlines to this folder."),
    ] = None,
    home: Home = None,
    confidence: Confidence = None,
    strict: Strict = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Give the model's answer for each image, examination or patient."""
    from fedward_client.inference.results import require_outlines, require_question

    for path in filter(None, (csv, answers)):
        _require_writable(path)
    home = home_for(release, home)
    # As Ctrl-C does, so that the prepared pixels are erased on the way out.
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    with progress_bar() as progress:
        with gc_frozen_imports():
            from fedward_client.data.reading import decoder_pool

            decoder_pool.start_early()
            model = fedward.load(release, home=home, confidence=confidence, strict=strict)
        if answers:
            require_question(model.study)
        if masks:
            from fedward_client.inference.explanations.folder import folder_for

            require_outlines(model.study)
            folder_for(masks, inputs)
        predictions = model.predict(*inputs, explain=explain, progress=progress)
    if csv:
        predictions.write_csv(csv)
    if answers:
        predictions.write_answers(answers)
    if masks:
        predictions.write_masks(masks)
    skipped = [{"file": each.file, "reason": each.reason} for each in predictions.skipped]
    if as_json:
        rows = [{k: v for k, v in vars(row).items() if k != "drawn"} for row in predictions.rows]
        found = {"predictions": rows, "answers": [asdict(each) for each in predictions.answers]}
        print_json(found | {"skipped": skipped, "notes": predictions.notes})
        return
    for each in () if csv or answers else predictions.answers:
        name = each.files[0] if len(each.files) == 1 else f"{each.patient} {each.exam}".strip()
        why = each.reason or each.in_figures(model.study)
        out.print(f"{name}: {_IN_WORDS.get(each.decision, each.decision)} ({why})")
    for row in () if csv or masks or predictions.answers else predictions.rows:
        verdict = "refer, unfamiliar" if row.unfamiliar else "refer" if row.refer else "decided"
        out.print(
            f"{row.file}: {{{', '.join(row.set)}}} {verdict}, uncertainty {row.uncertainty:.2g}"
        )
        for name, value in row.details.items():
            if value not in (None, "", [], {}):
                out.print(f"  {name}: {json.dumps(value, ensure_ascii=False)}")
    referred = sum(row.refer for row in predictions.rows)
    if model.study.positive:
        counts, study = Counter(each.decision for each in predictions.answers), model.study
        tally = ", ".join(f"{counts[decision]} {decision}" for decision in _IN_WORDS)
        out.print(f"{' or '.join(study.positive)}, by {study.unit}: {tally}.")
    out.print(
        f"{len(predictions.rows)} predicted, of which {referred} referred; {len(skipped)} skipped."
        + (f" Written to {csv}." if csv else "")
        + (f" Answers are in {answers}." if answers else "")
        + (f" Masks are in {masks}." if masks else "")
        + (f" Explanations are in {explain}." if explain else "")
    )
    lines = [f"Skipped {s['file']}: {s['reason']}" for s in skipped]
    causes = (row.details.get("not_explained") for row in predictions.rows)
    lines += [f"Not explained: {cause}" for cause in causes if cause]
    for line in (*lines, *predictions.notes):
        err.print(line)
