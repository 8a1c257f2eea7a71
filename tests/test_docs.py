"""The manual's links lead somewhere, and its commands exist, and it lacks no key."""

import re
from dataclasses import fields
from pathlib import Path
from typing import get_args

import pytest

import fedward
from fedward_client.data.labels.site_file import Column, SiteFile
from fedward_client.inference.results import Answer
from fedward_client.policy import Policy
from fedward_core.study.config import Study
from tests.manual import generate

ROOT = Path(__file__).parents[1]
PAGES = [
    page for name in ("*.md", "docs/**/*.md", "deploy/*.md") for page in sorted(ROOT.glob(name))
]
FENCED = re.compile(r"^ *```.*?^ *```", re.DOTALL | re.MULTILINE)
COMMAND = re.compile(r"(?:^ *|^\$ |`|bin/|site )fedward ([a-z][^`#|\n]*)", re.MULTILINE)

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


@pytest.fixture(scope="module")
def options():
    """By command, as in `site approve`."""
    return {
        name: {"--help", *(option for each in command.params for option in each.opts)}
        for name, command in generate.commands().items()
    }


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


def test_the_command_pages_are_up_to_date():
    stored = {page.name: page.read_text() for page in generate.PAGES.iterdir()}
    assert stored == generate.pages(), "Run: python -m tests.manual.generate"


@pytest.mark.parametrize(
    ("page", "keys"),
    [
        # fedward itself fills in the three that are left out.
        ("study-file", Study.model_fields.keys() - {"cutoff", "edition", "backbone"}),
        ("policy", Policy.model_fields),
        ("data", [*SiteFile.model_fields, *get_args(Column)]),
        ("outputs", [each.name for each in fields(Answer)]),
        ("python", fedward.__all__),
    ],
)
def test_every_key_can_be_looked_up(page, keys):
    text = (ROOT / "docs" / "reference" / f"{page}.md").read_text()
    assert [key for key in keys if not re.search(rf"[`.]{key}[`(]|^{key}:", text, re.M)] == []
