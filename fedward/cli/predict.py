"""`fedward predict`"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import fedward
from fedward.cli.console import Json, Verbose, err, out, print_json, progress_bar
from fedward_core.process import gc_frozen_imports

ReleaseFolder = Annotated[Path, typer.Argument(help="The release folder that a study wrote.")]
Home = Annotated[
    Path | None, typer.Option(help="A site's home, to apply its own thresholds and model.")
]
Confidence = Annotated[
    float | None, typer.Option(min=0.5, max=0.999, help="Instead of the study's, as in 0.9.")
]
Strict = Annotated[
    bool,
    typer.Option("--strict", help="Never rule out a class that the site has too few patients of."),
]


def predict(
    release: ReleaseFolder,
    inputs: Annotated[list[Path], typer.Argument(help="Images, clips, or folders of them.")],
    csv: Annotated[Path | None, typer.Option(help="Write one row a file here.")] = None,
    explain: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Write Grad-CAM, Guided Grad-CAM and saliency pictures here. They show the "
            "original images, with any name that is burnt into them.",
        ),
    ] = None,
    home: Home = None,
    confidence: Confidence = None,
    strict: Strict = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Give each image a prediction set, or refer it to a clinician."""
    with progress_bar() as progress:
        with gc_frozen_imports():
            model = fedward.load(release, home=home, confidence=confidence, strict=strict)
        predictions = model.predict(*inputs, explain=explain, progress=progress)
    if csv:
        predictions.write_csv(csv)
    skipped = [{"file": each.file, "reason": each.reason} for each in predictions.skipped]
    if as_json:
        rows = [asdict(row) for row in predictions.rows]
        print_json({"predictions": rows, "skipped": skipped, "notes": predictions.notes})
        return
    for row in () if csv else predictions.rows:
        verdict = "refer, unfamiliar" if row.unfamiliar else "refer" if row.refer else "decided"
        out.print(
            f"{row.file}: {{{', '.join(row.set)}}} {verdict}, uncertainty {row.uncertainty:.2g}"
        )
        for name, value in row.details.items():
            if value not in (None, "", [], {}):
                out.print(f"  {name}: {json.dumps(value, ensure_ascii=False)}")
    referred = sum(row.refer for row in predictions.rows)
    out.print(
        f"{len(predictions.rows)} predicted, of which {referred} referred; {len(skipped)} skipped."
        + (f" Written to {csv}." if csv else "")
        + (f" Explanations are in {explain}." if explain else "")
    )
    lines = [f"Skipped {s['file']}: {s['reason']}" for s in skipped]
    causes = (row.details.get("not_explained") for row in predictions.rows)
    lines += [f"Not explained: {cause}" for cause in causes if cause]
    for line in (*lines, *predictions.notes):
        err.print(line)
