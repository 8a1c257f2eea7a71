import pytest

from fedward_client.data.pin import PinnedFile, read_pin, save_pin
from fedward_core.errors import InputError
from tests.client.data.made import blob, save, site, speckle

SHEET = "file,patient,label,mask\na.png,p,benign,m.png\nb.png,q,normal,\nc.png,r,,"


@pytest.fixture
def approved(folder, tmp_path, load):
    save(folder / "m.png", blob())
    dataset = load(site(folder, SHEET))
    save_pin(tmp_path, dataset.pin)
    return dataset


def test_added_files_rows_and_labels_are_not_seen(folder, tmp_path, load, approved):
    save(folder / "copy.png", speckle(0))
    (folder / "broken.png").write_bytes(b"")
    added = "\ncopy.png,a,normal,\nbroken.png,s,benign,\ngone.png,t,odd,\nb.png,q,benign,\n"
    (folder / "labels.csv").write_text(SHEET.replace("r,,", "r,benign,").replace("\n", added, 1))
    assert load(folder, pin=read_pin(tmp_path)).examples == approved.examples


@pytest.mark.parametrize(
    ("change", "told"),
    [
        (lambda folder: save(folder / "b.png", speckle(9)), "b.png: the file has changed"),
        (lambda folder: (folder / "b.png").unlink(), "b.png: not found"),
        (lambda folder: save(folder / "m.png", blob(value=0)), "a.png: its label, .* has changed"),
        (lambda folder: site(folder, SHEET.replace("normal", "benign")), "b.png: its label"),
        (lambda folder: site(folder, None, site_file="exclude: b.png"), "b.png: excluded"),
    ],
)
def test_a_pinned_file_that_changes_is_named(folder, tmp_path, load, approved, change, told):
    change(folder)
    with pytest.raises(InputError, match=told):
        load(folder, pin=read_pin(tmp_path))


def test_a_file_that_the_study_does_not_use_may_go(folder, tmp_path, load, approved):
    (folder / "c.png").unlink()
    assert load(folder, pin=read_pin(tmp_path)).examples == approved.examples[:2]


def test_records_of_each_image_share_what_they_can_and_still_copy_apart():
    first = PinnedFile.model_validate_json('{"content": "a", "said": "b", "labelled": true}')
    second = first.model_copy(update={"content": "c"})
    assert first.model_fields_set is second.model_fields_set
    assert (first.content, second.content) == ("a", "c") and first != second
    assert PinnedFile.model_validate_json(second.model_dump_json()) == second
