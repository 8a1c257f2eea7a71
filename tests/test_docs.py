"""The manual's links lead somewhere, and its commands and options exist."""

import re
from pathlib import Path

import pytest
import typer

from fedward.cli import COMMANDS, module_of

ROOT = Path(__file__).parents[1]
PAGES = [
    page for name in ("*.md", "docs/**/*.md", "deploy/*.md") for page in sorted(ROOT.glob(name))
]
FENCED = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)
COMMAND = re.compile(r"(?:^|`|bin/|site )fedward ([a-z][^`#|\n]*)", re.MULTILINE)

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def options_of(function):
    app = typer.Typer(add_completion=False)
    app.command()(function)
    parameters = typer.main.get_command(app).params
    return {"--help", *(name for each in parameters for name in each.opts + each.secondary_opts)}


@pytest.fixture(scope="module")
def options():
    """By command, as in `site approve`. A group's name alone has none."""
    found = {}
    for name in COMMANDS:
        module = module_of(name)
        functions = getattr(module, "SUBCOMMANDS", ())
        found[name] = {"--help"} if functions else options_of(getattr(module, name))
        found |= {f"{name} {each.__name__}": options_of(each) for each in functions}
    return found


@every_page
def test_every_link_leads_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page))
    assert [link for link in links if not leads_somewhere(page, link)] == []


@every_page
def test_every_command_exists_with_its_options(page, options):
    text = page.read_text()
    code = "\n".join([*FENCED.findall(text), *re.findall(r"`[^`]+`", prose(page))])
    for line in COMMAND.findall(code):
        name, second, *_ = [*line.split(), ""]
        is_group = any(command.startswith(f"{name} ") for command in options)
        command = f"{name} {second}" if is_group and second.isalpha() else name
        assert command in options, line
        assert set(re.findall(r"--[a-z-]+", line)) <= options[command], line
