"""Runs `fedward simulate` on a task: a folder with a study.yaml and one subfolder a site."""

import json
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from tests.support.command import COMMAND


def simulate(
    task: Path, out: Path, settings: Mapping[str, object], *options: str, file: str = "study.yaml"
) -> dict[str, Any]:
    """The run's summary, with its `seconds`. `settings` are study keys beside those of `file`."""
    study = out.with_name(f"{out.name}.yaml")
    study.parent.mkdir(parents=True, exist_ok=True)
    study.write_text(yaml.safe_dump(yaml.safe_load((task / file).read_text()) | settings))
    sites = [f"--site={each.name}={each}" for each in sorted(task.iterdir()) if each.is_dir()]
    command = [*COMMAND, "simulate", study, *sites, f"--out={out}", "--json", *options]
    started = time.monotonic()
    return json.loads(subprocess.check_output(command)) | {"seconds": time.monotonic() - started}
