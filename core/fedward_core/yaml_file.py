"""Reads a hand-written YAML file into a record, naming the line of every problem."""

from pathlib import Path
from typing import TypeVar

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from fedward_core.errors import InputError, did_you_mean
from fedward_core.files import read_limited
from fedward_core.records import Record

MAX_BYTES = 256 * 1024
MAX_DEPTH = 8

_IN_PLAIN_WORDS = {
    "tuple_type": "write a list, as in [first, second]",
    "dict_type": "write one 'key: value' a line beneath it, indented",
    "float_parsing": "write a plain number with a point, as in 0.95",
    "date_from_datetime_parsing": "write a date like 2026-01-31",
    "date_from_datetime_inexact": "write a date like 2026-01-31",
}
"""For Pydantic's kinds of error, whose own words are a programmer's."""

R = TypeVar("R", bound=Record)


def read_yaml(path: Path, record: type[R], what: str) -> R:
    """Validate the file as `record`. `what` names it in errors, as in "study file".

    Validators get the file's folder as their context.
    """
    content = read_limited(path, what, MAX_BYTES, f"Check that this is the {what}.")
    return parse_yaml(content, path, record, what)


def parse_yaml(content: bytes, path: Path, record: type[R], what: str) -> R:
    """Like `read_yaml`, for the content that has been read from `path`."""
    try:
        _refuse_expansion(content)
        # Scalars stay text until the record types them, so a class called `no` or `01` survives.
        loader = yaml.BaseLoader(content)
        root = loader.get_single_node()
        if not isinstance(root, yaml.MappingNode):
            raise InputError(
                f"The {what} {path} holds no settings.", "Write one 'key: value' a line."
            )
        _refuse_repeated_keys(root)
        fields = loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        remedy = f"Correct the YAML of the {what}."
        if "\N{NO-BREAK SPACE}".encode() in content:
            remedy += " It holds no-break spaces, as text copied from a page does: retype them."
        if b"\n\t" in content:
            remedy += " Indent with spaces, not with tabs."
        raise InputError(f"{path}{line}: {error.problem}.", remedy) from error
    except yaml.YAMLError as error:
        raise InputError(
            f"The {what} {path} is not UTF-8 or UTF-16 text.", "Save it as UTF-8."
        ) from error
    try:
        return record.model_validate(fields, context=path.parent)
    except ValidationError as error:
        problems = [_describe(path, root, record, problem) for problem in error.errors()[:20]]
        raise InputError("\n".join(dict.fromkeys(problems)), f"Correct the {what}.") from error


def _refuse_expansion(content: bytes) -> None:
    depth = 0
    for event in yaml.parse(content, yaml.BaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if isinstance(event, yaml.AliasEvent):
            raise _problem("aliases (*name) are not allowed; write the value out", event)
        if depth > MAX_DEPTH:
            raise _problem(f"nested more than {MAX_DEPTH} levels deep", event)


def _refuse_repeated_keys(node: yaml.Node) -> None:
    if not isinstance(node, yaml.MappingNode):
        return
    seen = set()
    for key, value in node.value:
        if str(key.value) in seen:
            raise _problem(f"'{key.value}' is given twice", key)
        seen.add(str(key.value))
        _refuse_repeated_keys(value)


def _problem(text: str, at: yaml.Event | yaml.Node) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=text, problem_mark=at.start_mark)  # type: ignore[arg-type]


def _describe(path: Path, root: yaml.Node, record: type[Record], problem: ErrorDetails) -> str:
    location = problem["loc"]
    key = ".".join(part for part in location if isinstance(part, str))
    where = f"{path}{_line_of(root, location)}"
    if problem["type"] == "missing":
        return f"{path}: '{key}' is missing."
    if problem["type"] == "extra_forbidden":
        known = record.model_fields if len(location) == 1 else {}
        hint = did_you_mean(key, known) or (f" The keys are: {', '.join(known)}." if known else "")
        return f"{where}: unknown key '{key}'.{hint}"
    if problem["input"] == "" and len(location) == 1:
        return f"{where}: '{key}' has no value. Give it one, or take the line out."
    message = _IN_PLAIN_WORDS.get(problem["type"]) or problem["msg"].removeprefix("Value error, ")
    message += "" if message.endswith("?") else "."
    if isinstance(problem["input"], str):
        return f"{where}: {key} cannot be '{problem['input'][:100]}': {message}"
    return f"{where}: {key}: {message}" if key else f"{where}: {message}"


def _line_of(node: yaml.Node, location: tuple[int | str, ...]) -> str:
    line = ""
    for part in location:
        if isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                if key.value == part:
                    line, node = f", line {key.start_mark.line + 1}", value
                    break
        elif isinstance(node, yaml.SequenceNode) and isinstance(part, int):
            node = node.value[part]
            line = f", line {node.start_mark.line + 1}"
    return line
