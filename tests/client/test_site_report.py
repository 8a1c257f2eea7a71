import re
from types import SimpleNamespace

import pytest

import fedward
from fedward_client.evaluation.results import SiteResults
from fedward_client.evaluation.subgroups import MAX_COLUMNS, MAX_GROUPS, breakdowns
from fedward_core.files import write_csv
from tests.support.small_study import write_pictures


@pytest.mark.parametrize("study", ["findings", "lesions"])
def test_each_site_has_a_self_contained_report_in_which_users_text_stays_text(study, request):
    output = request.getfixturevalue(study)
    large, small = (
        (output.site(name).studies()[0].path / "report.html").read_text()
        for name in ("large", "small")
    )
    for title in ("What did we gain?", "Coverage by class", "Specificity", "Kappa", "<h3>age</h3>"):
        assert title in large
    assert set(re.findall(r'(?:src|href)="(.{5})', large)) == {"data:"}
    assert "&lt;i&gt;M&lt;/i&gt;" in large
    assert "<i>M" not in large and "<b>shadow" not in large
    assert re.search(r"too few: have \d, need 19", small)


def test_subgroups_add_up_to_the_site_and_small_ones_get_no_figures(lesions):
    large, small = (
        SiteResults.load(lesions.site(name).studies()[0].results) for name in ("large", "small")
    )
    sexes = next(column.groups for column in large.subgroups if column.name == "sex")
    referred = sum(group.patients * group.sets.referral.value for group in sexes)
    assert referred == pytest.approx(large.patients["test"] * large.at(0.95).referral.value)
    right = [sum(g.performance.confusions[0].patients[i][i] for g in sexes) for i in range(3)]
    assert right == [large.performance.confusions[0].patients[i][i] for i in range(3)]
    groups = [group for column in small.subgroups for group in column.groups]
    assert groups and all(g.patients < 10 and not g.sets and not g.performance for g in groups)


def test_two_positives_are_shown_with_their_support_and_a_wide_interval(lesions, tmp_path):
    folder = write_pictures(tmp_path / "own", 50, 40)
    rows = [
        (f"{n}.png", "malignant" if n < 20 else "benign", f"p{n // 10 if n < 20 else n}")
        for n in range(40)
    ]
    write_csv(folder / "labels.csv", ("file", "label", "patient"), rows)
    done = fedward.calibrate(lesions.release, folder, home=tmp_path / "home")
    malignant = done.results.performance.classes[2]
    for estimate in (malignant.auc, malignant.sensitivity):
        assert estimate.patients == 2
        assert estimate.high - estimate.low > 0.35
    assert "too few: have 2, need 10" in done.report.read_text()
    assert any("malignant" in note and "have 2, need 19" in note for note in done.notes)


def groups_of(**columns):
    rows = [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
    examples = [
        SimpleNamespace(patient=f"{n}", device="", columns=row) for n, row in enumerate(rows)
    ]
    return {
        each.column: {name: int(rows.sum()) for name, rows in each.groups.items()}
        for each in breakdowns(examples)
    }


def test_numbers_are_cut_into_ranges_and_identifiers_are_never_spelt_out():
    found = groups_of(
        age=["", *map(str, range(31, 60))],
        name=[f"Person {n}" for n in range(30)],
        accession=[f"{20240000 + n}" for n in range(30)],
        note=["seen by Person 1", *[""] * 29],
        ward=[f"ward {n % 10}" for n in range(30)],
        same=["x"] * 30,
    )
    assert found["age"] == {"up to 40": 10, "over 40, up to 50": 10, "over 50": 9, "(blank)": 1}
    assert found["name"] == found["accession"] == found["note"] == {}
    assert (len(found["ward"]), found["ward"]["(all others)"]) == (MAX_GROUPS, 9)
    assert "same" not in found


def test_the_number_of_columns_is_bounded():
    found = groups_of(**{f"column {n}": [*"aabb"] for n in range(50)})
    assert sum(map(bool, found.values())) == MAX_COLUMNS
