from datetime import date

import pytest

from fedward_client.data.splitting import align_sites, splits_of
from fedward_core.errors import InputError
from fedward_core.study.splits import Split, split_of
from tests.client.data.made import STUDY, dicom, save, site, speckle

TEMPORAL = STUDY.model_copy(update={"test_from": date(2025, 1, 1)})


def numbered_site(folder, titles, cells):
    rows = [f"{n}.png,p{n},benign,{cell}" for n, cell in enumerate(cells)]
    files = [f"{n}.png" for n in range(len(rows))]
    return site(folder, "\n".join([f"file,patient,label,{titles}", *rows]), files)


def test_calibration_and_validation_come_out_of_declared_training(folder, load):
    dataset = load(numbered_site(folder, "Split", ["TEST", "held-out", *["Training"] * 38]))
    splits = splits_of(dataset.examples, STUDY)
    assert [name for name in splits if splits[name] is Split.TEST] == ["p0", "p1"]
    assert set(splits.values()) == set(Split)
    assert splits_of(dataset.examples, STUDY.model_copy(update={"split_seed": 1})) != splits


def test_folders_declare_splits_above_classes(folder, load):
    files = [f"set/{a}/{b}/1.png" for a in ("train", "val", "test") for b in ("BENIGN", "normal")]
    examples = load(site(folder, None, files)).examples
    assert [(e.split, e.labels) for e in examples] == [
        (split, labels) for split in ("test", "train", "validation") for labels in ((1,), (0,))
    ]


@pytest.mark.parametrize(
    ("cells", "told"),
    [
        ("train\nb.png,p,benign,test", "p is declared in train .* and test"),
        ("fold 3", "unknown split"),
    ],
)
def test_a_doubtful_split_must_be_fixed_or_switched_off(folder, load, cells, told):
    sheet = f"file,patient,label,split\na.png,p,benign,{cells}"
    with pytest.raises(InputError, match=told):
        load(site(folder, sheet))
    assert not load(site(folder, sheet, site_file="columns: {split: ''}")).examples[0].split


@pytest.mark.parametrize(
    "days",
    [("2024-12-31", "2025/1/2 08:00"), ("31.12.2024", "02.01.2025"), ("12/31/2024", "2-Jan-2025")],
)
def test_patients_from_the_cut_off_on_are_the_test(folder, load, days):
    dataset = load(numbered_site(folder, "date", days * 8), TEMPORAL)
    tested = {n for n, split in splits_of(dataset.examples, TEMPORAL).items() if split == "test"}
    assert tested == {f"p{n}" for n in range(1, 16, 2)}


def test_the_first_examination_decides_and_an_unclear_date_must_be_fixed(folder, tmp_path, load):
    for seed, (patient, day) in enumerate(
        [("p", "20240301"), ("p", "20250301"), ("q", "20250301")]
    ):
        dicom(folder / "benign" / str(seed), [speckle(seed)], PatientID=patient, StudyDate=day)
    splits = splits_of(load(folder, TEMPORAL).examples, TEMPORAL)
    assert splits["p"] != "test" == splits["q"]
    with pytest.raises(InputError, match=r"(?s)day or its month first.*p1 has no date"):
        load(numbered_site(tmp_path / "other", "date", ["01/02/2025", ""]), TEMPORAL)


def test_an_added_patient_who_shares_images_with_many_moves_nobody(folder, load):
    before = splits_of(load(numbered_site(folder, "note", [""] * 12)).examples, STUDY)
    with (folder / "labels.csv").open("a") as sheet:
        for seed in (0, 1, 2, 3, 4, 99):
            sheet.write(f"\n{save(folder / f'x{seed}.bmp', speckle(seed)).name},a,benign")
    dataset = load(folder)
    assert splits_of(dataset.examples, STUDY) == before | {"a": split_of("a", 0)}
    assert len(dataset.skipped) == 5


def test_an_image_at_two_sites_is_on_one_side_in_their_own_readings(tmp_path, load):
    north = numbered_site(tmp_path / "north", "note", [""] * 12)
    south = site(tmp_path / "south", None, [f"benign/{n}.png" for n in range(14)])
    aligned = align_sites({"north": load(north), "south": load(south)}, STUDY)

    def by_image(dataset):
        splits = splits_of(dataset.examples, STUDY)
        return {example.digest: splits[example.patient] for example in dataset.examples}

    assert not by_image(load(north)).items() <= by_image(load(south)).items()
    assert by_image(load(north)).items() < by_image(load(south, pin=aligned["south"].pin)).items()
