import zipfile

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedward_client.data.labels import table
from fedward_client.data.labels.sheet import read_sheet
from fedward_client.data.labels.site_file import SiteFile
from fedward_client.data.labels.vocabulary import Vocabulary
from fedward_core.errors import InputError
from tests.client.data.made import STUDY

SITE = SiteFile(labels={"恶性": "malignant", "良性": "benign", "bénin": "benign"})
CLEAN = "file,patient,label\na.png,0001234,恶性\nb.png,张三,良性\nc.png,7,\n"
RECORDS = [("a.png", "0001234", (2,)), ("b.png", "张三", (1,)), ("c.png", "7", None)]


def rows_of(path, site=SITE):
    return read_sheet(path, site, Vocabulary(STUDY, site.labels), "study")


def records(path, site=SITE):
    rows = rows_of(path, site)
    assert not [row.fault for row in rows if row.fault]
    return [(row.name, row.patient, row.labels) for row in rows]


def written(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "labels.csv"
    path.write_bytes(text.encode(encoding))
    return path


def workbook(tmp_path, rows, change=lambda sheet: None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    change(book.active)
    book.save(tmp_path / "labels.xlsx")
    return tmp_path / "labels.xlsx"


@given(
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "gbk"]),
    separator=st.sampled_from([",", ";", "\t", ", "]),
    line_end=st.sampled_from(["\n", "\r\n", "\r", "\n\n", ",,\n,,\n"]),
    title=st.sampled_from(["", "乳腺超声 2026\n", "Export,,\n,,\n", "sep=,\n"]),
    header=st.sampled_from(["file,patient,label", "File Name,Patient ID,LABEL "]),
)
def test_a_sheet_saved_any_way_gives_the_same_records(
    tmp_path_factory, encoding, separator, line_end, title, header
):
    text = title + CLEAN.replace("file,patient,label", header).replace("\n", line_end)
    path = written(tmp_path_factory.mktemp("sheet"), text.replace(",", separator), encoding)
    assert records(path) == RECORDS


def test_numpy_s_numbers_and_a_fixed_width_export_s_padding_are_read(tmp_path):
    one, zero = "1.000000e+00", "0e+00"
    text = f"file,patient,normal,benign,malignant\na.png,7\0\0,{zero},{one},{zero}\n"
    assert records(written(tmp_path, text)) == [("a.png", "7", (1,))]


@pytest.mark.parametrize("word", ["Müller", "Núñez", "Zoë", "Ångström", "São João"])
def test_western_excel_s_encoding_is_read(tmp_path, word):
    path = written(tmp_path, f"file;patient;label\na.png;{word};benign\n", "cp1252")
    assert records(path) == [("a.png", word, (1,))]


@pytest.mark.parametrize(
    ("word", "encoding"), [("恶", "gbk"), ("李四", "gbk"), ("肺炎", "utf-8"), ("côté", "utf-8")]
)
def test_one_foreign_word_in_a_long_sheet_is_read(tmp_path, word, encoding):
    text = "file,patient,label\n" + "a.png,p,benign\n" * 500 + f"b.png,{word},benign\n"
    assert records(written(tmp_path, text, encoding))[-1][1] == word


def test_a_garbled_label_is_refused_with_a_hint(tmp_path):
    path = written(tmp_path, "file,patient,label\na.png,王喆,恶性\n", "gbk")
    assert "'encoding'" in rows_of(path)[0].fault.remedy
    assert records(path, SITE.model_copy(update={"encoding": "gbk"})) == [("a.png", "王喆", (2,))]


def test_the_site_file_can_name_another_encoding(tmp_path):
    path = written(tmp_path, "file,patient,label\na.png,Иванов,benign\n", "cp1251")
    assert records(path, SiteFile(encoding="windows-1251")) == [("a.png", "Иванов", (1,))]


def test_a_workbook_gives_the_same_records(tmp_path):
    def as_shown(sheet):
        sheet["B4"].number_format = "0000000"
        sheet.parent.create_sheet("Notes", 0).append(["Filled in by the ward"])

    rows = [["Export"], [], ["file", "patient", "label"], ["a.png", 1234, "恶性"]]
    path = workbook(tmp_path, [*rows, ["b.png", "张三", "良性"], ["c.png", 7.0]], as_shown)
    assert records(path) == RECORDS
    assert [row.number for row in rows_of(path)] == [4, 5, 6]


def test_a_merged_cell_holds_for_all_its_rows(tmp_path):
    rows = [["file", "patient", "label"], ["a.png", "p", "benign"], ["b.png"], ["c.png", "q"]]

    def merge(sheet):
        sheet.merge_cells("B2:B3")
        sheet.merge_cells("C2:C3")

    assert records(workbook(tmp_path, rows, merge)) == [
        ("a.png", "p", (1,)),
        ("b.png", "p", (1,)),
        ("c.png", "q", None),
    ]


def test_two_worksheets_of_labels_need_a_choice(tmp_path):
    rows = [["file", "label"], ["a.png", "benign"]]
    path = workbook(tmp_path, rows, lambda sheet: sheet.parent.copy_worksheet(sheet))
    with pytest.raises(InputError, match="Sheet, Sheet Copy"):
        rows_of(path)
    assert records(path, SiteFile(worksheet="Sheet Copy")) == [("a.png", "", (1,))]


def test_a_number_longer_than_excel_keeps_is_a_fault(tmp_path):
    (row,) = rows_of(workbook(tmp_path, [["accession", "label"], [1.234567890123456e17, "benign"]]))
    assert "digits are lost" in row.fault.reason


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("a.png,1.23E+11,benign,,,,", "digits are lost"),
        ("a.png,#N/A,benign,,,,", "formula's error"),
        ("a.png,p,benign|normal,,,,", "several classes"),
        ("a.png,p,0,,,,", "unknown class '0'"),
        (",p,benign,,,,", "'file' is blank"),
        ("a.png,p,benign,1,2,3,", "incomplete"),
        ("a.png,p,benign,9,2,3,4", "no area"),
        ('a.png,p,benign,1,2,"1,234",4', "not a plain number"),
        ("a.png,Doe,Jane,benign,1,2,3,4", "8 cells under 7 titles"),
    ],
)
def test_a_doubtful_row_is_a_fault_with_its_number(tmp_path, row, reason):
    (found,) = rows_of(written(tmp_path, f"file,patient,label,x0,y0,x1,y1\n\n{row}\n"))
    assert found.number == 3
    assert reason in found.fault.reason


def test_decimal_commas_and_other_columns_are_kept(tmp_path):
    (row,) = rows_of(written(tmp_path, "file;label;x0;y0;x1;y1;Age\na;benign;1,5;2;30;40,25;61"))
    assert (row.box, row.columns) == ((1.5, 2, 30, 40.25), {"Age": "61"})


def test_the_site_s_column_names_win_over_ours(tmp_path):
    path = written(tmp_path, "文件,label,病理\na.png,looks fine,malignant")
    site = SiteFile(columns={"file": "文件", "label": "病理"})
    assert records(path, site) == [("a.png", "", (2,))]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        ("image,diagnosis\na.png,benign", "'image', 'diagnosis'"),
        ("file,label,Label\na.png,benign,normal", "more than one 'label' column"),
        ('file,label,note\na.png,benign,"5 mm\nb.png,normal,\n', "row 2: a quotation mark"),
        ('file,label,note\nIM1,benign,"5 mm\nIM2,normal,\n', "row 2: a quotation mark"),
        ("file,label\n" + "x," * 2000, "too large"),
        ("file,label\n" + "x" * 200_000, "line 2"),
        ("file,label" + "\n" * 2**21, "too large"),
        ("file,label\n" + "," * 2**21, "characters in one line"),
    ],
    ids=range(9),
)
def test_an_unusable_sheet_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        rows_of(written(tmp_path, text))


def test_an_oversized_sheet_is_refused(tmp_path):
    with written(tmp_path, CLEAN).open("ab") as file:
        file.truncate(2**33)
    with pytest.raises(InputError, match=r"labels\.csv is too large"):
        rows_of(tmp_path / "labels.csv")


def test_a_workbook_that_unpacks_too_far_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "MAX_UNPACKED_BYTES", 2**20)
    path = workbook(tmp_path, [["file", "label"]])
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", bytes(2**21))
    with pytest.raises(InputError, match="unpacked"):
        rows_of(path)


def test_a_cut_workbook_is_refused(tmp_path):
    path = workbook(tmp_path, [["file", "label"]])
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(InputError, match="not a readable XLSX"):
        rows_of(path)
