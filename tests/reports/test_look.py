"""What every report shares: rounding, dates, and users' text in plots."""

import warnings
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedward_core.report import plot, render
from fedward_core.report.formatting import interval, listed, percent, stated_percent, two_places
from fedward_core.report.hundred import Group, out_of_a_hundred
from fedward_core.report.plots import ForestRow, forest, svg_file
from fedward_strategies.statistics.metrics import wilson


def test_rounding_hides_no_miss():
    shares = (0, 0.0001, 0.003, 0.42, 0.997, 0.9999, 1 - 1e-15, 1)
    assert " ".join(map(percent, shares)) == "0% <0.1% 0.3% 42% 99.7% >99.9% 100% 100%"
    assert interval(wilson(299 / 300, 300)) == "99.7% (98 to 99.9)"
    assert [two_places(x) for x in (0.91, 0.997, 0.9999, 1)] == ["0.91", "0.997", ">0.999", "1.00"]
    assert stated_percent(0.975) == "97.5%"


def test_a_long_list_counts_the_rest():
    assert [listed("abcd"[:n], most=3) for n in range(5)] == [
        "",
        "a",
        "a and b",
        "a, b and c",
        "a, b and 2 others",
    ]


@given(st.lists(st.integers(0, 1000), min_size=2, max_size=6).filter(any))
def test_a_hundred_dots_show_everyone_and_invent_nobody(patients):
    groups = [Group("", count / sum(patients), "") for count in patients]
    dots = [count for _, count in out_of_a_hundred(groups)]
    assert sum(dots) == 100
    assert [bool(each) for each in dots] == [bool(each) for each in patients]
    assert all(abs(n - 100 * g.share) < len(groups) for g, n in zip(groups, dots, strict=True))


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("恶性", "恶性"),
        ("خوش\u200cخیم", "خوش\u200cخیم"),
        ("घातक", "घातक"),
        ("a\x00b\x1b[0m\udcff\uffff", "a\ufffdb\ufffd[0m\ufffd\ufffd"),
        ("_$x^2$ <b>&", "_$x^2$ <b>&"),
        ("w" * 100, "w" * 24),
    ],
    ids=["chinese", "persian", "hindi", "control", "markup", "long"],
)
def test_any_name_is_text_in_a_well_formed_plot(name, shown):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with plot(4, 3) as figure:
            figure.legend(figure.subplots().plot([0, 1]), [name], loc="outside right center")
            documents = [svg_file(figure), forest([ForestRow(name, wilson(0.5, 10), "")], "")]
    for document in documents:
        texts = ElementTree.fromstring(document).iter("{http://www.w3.org/2000/svg}text")
        assert shown in [each.text for each in texts]


def test_the_browsers_measure_sees_a_table_that_paper_would_cut(browser, tmp_path):
    page = render("fedward_core.report", "base.html")
    (path := tmp_path / "page.html").write_text(page, "utf-8")
    assert browser.open(path).faults() == []
    table = '<div style="overflow-x: auto"><table style="min-width: 800px"><td>wide</table></div>'
    path.write_text(page.replace("<footer>", f"{table}<footer>"), "utf-8")
    assert {fault.split(":")[0] for fault in browser.open(path).faults()} == {"A4", "phone"}
