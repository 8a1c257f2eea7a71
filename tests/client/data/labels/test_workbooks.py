"""What a workbook shows is what is read, and what it does not show must be settled."""

import openpyxl
import pytest

from fedward_core.errors import InputError
from tests.client.data.made import site


@pytest.fixture
def book(folder):
    site(folder, None)
    book = openpyxl.Workbook()
    for row in (["file", "patient", "label"], ["a.png", 1234, "benign"], ["b.png", 5, "normal"]):
        book.active.append(row)
    return book


@pytest.mark.parametrize(
    ("form", "shown"),
    [('"P"00000', "P01234"), (r"\P0", "P1234"), ("000-000", "001-234"), ("#,##0", "1234")],
)
def test_an_id_reads_as_it_is_shown(folder, load, book, form, shown):
    book.active["B2"].number_format = form
    book.save(folder / "labels.xlsx")
    assert load(folder).examples[0].patient == shown


@pytest.mark.parametrize("cell", ["A3", "B3", "C3"])
def test_a_formula_with_no_stored_value_is_not_a_blank(folder, load, book, cell):
    book.active[cell] = '=LOWER("X")'
    book.save(folder / "labels.xlsx")
    with pytest.raises(InputError, match=r"row 3.: a cell holds a formula"):
        load(folder)


def test_a_hidden_row_is_read_or_skipped_only_on_the_site_s_word(folder, load, book):
    book.active.row_dimensions[3].hidden = True
    book.save(folder / "labels.xlsx")
    with pytest.raises(InputError, match=r"row 3.: the row is hidden"):
        load(folder)
    for choice, labels in (("read", (0,)), ("skip", None)):
        site(folder, None, site_file=f"hidden_rows: {choice}")
        assert load(folder).examples[1].labels == labels
