"""Follows docs/tutorial.md, on the run of the demo that other tests share."""

import re
import shlex
import shutil
from pathlib import Path

from tests.end_to_end.site.conftest import command  # noqa: F401
from tests.manual.generate import DOCS

BLOCKS = re.findall(r"```console\n(.*?)```", (DOCS / "tutorial.md").read_text(), re.DOTALL)
STEPS = [step.split("\n", 1) for step in re.split(r"^\$ ", "".join(BLOCKS), flags=re.MULTILINE)[1:]]


def is_shown(printed, shown):
    """Measured figures may differ between machines, and `...` stands for any lines."""

    def without_figures(text):
        return re.sub(r"about \d+|\d+%|p = [\d.]+", "N", text)

    parts = map(re.escape, without_figures(shown).split("...\n"))
    return re.fullmatch("(?:.*\n)*".join(parts), without_figures(printed))


def test_each_command_prints_what_the_tutorial_shows(demo, tmp_path, command, monkeypatch):  # noqa: F811
    (first, shown), (second, _), *later = STEPS
    assert (first, second) == ("fedward demo --repeatable", "cd demo-out")
    assert is_shown((demo / "stdout.txt").read_text(), shown)

    # The commands write only to the home.
    shutil.copytree(demo / "sites" / "north", tmp_path / "sites" / "north")
    for name in ("release", "coordinator", "synthetic-data"):
        (tmp_path / name).symlink_to(demo / name)
    monkeypatch.chdir(tmp_path)
    assert len(list(Path().glob("sites/north/studies/*/report.html"))) == 1
    assert [line.split()[1] for line, _ in later] == ["check", "predict", "drift", "audit"]
    for line, shown in later:
        words = [each for word in shlex.split(line) for each in sorted(Path().glob(word)) or [word]]
        said = command(*words[1:])
        assert not said.code, said.err
        assert is_shown(said.out + said.err, shown), said.out + said.err
