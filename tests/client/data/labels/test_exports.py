"""Exports as they come: other images among the examinations, and patients' ids of all kinds."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

from fedward_client.data.labels.placeholders import real_id
from fedward_core.errors import InputError
from tests.client.data.made import blob, dicom, save, screen, site, speckle


def patients(dataset):
    return [example.patient for example in dataset.examples]


def page(paper, ink, noise=0):
    image = Image.new("L", (300, 400), paper)
    ImageDraw.Draw(image).text((20, 30), "REFERRAL\n\nFinding: benign", ink, font_size=24)
    grain = np.random.default_rng(0).normal(0, noise, (400, 300))
    return np.clip(np.asarray(image) + grain, 0, 255).astype(np.uint8)


def test_masks_forms_logos_and_thumbnails_are_left_out_by_name(folder, load):
    scans = [f"benign/{n}.png" for n in (*range(4), "4_marked")]
    for seed, file in enumerate(scans):
        save(folder / file, screen(seed)[0])
    others = {
        "0_mask.png": blob(),
        "1_mask.png": blob(value=0),
        "2-b.jpg": blob(),
        "form.jpg": page(235, 30, noise=5),
        "dose.png": page(0, 255),
        "3-s.png": screen(3)[0][::5, ::5],
        "2_Overlay.jpg": screen(2)[0] // 2 + 60,
    }
    for name, pixels in others.items():
        save(folder / "benign" / name, pixels)
    dicom(folder / "benign" / "scanned", [speckle(9, 400, 400)], Modality="OT", ConversionType="SD")
    dataset = load(folder)
    assert [example.file for example in dataset.examples] == scans
    assert {skip.file[7:] for skip in dataset.skipped} == {*others, "scanned"}


def test_a_row_may_name_a_form_but_not_a_mask(folder, load):
    save(folder / "form.png", page(255, 0))
    save(folder / "a_mask.png", blob())
    assert load(site(folder, "file,label\nform.png,benign", ())).examples[0].labels == (1,)
    with pytest.raises(InputError, match=r"a_mask.png .row 2.: a mask"):
        load(site(folder, "file,label\na_mask.png,benign", ()))


def test_an_image_on_every_patient_s_disc_joins_nobody(folder, load):
    for n in range(3):
        save(folder / f"cd{n}" / "viewer" / "splash.png", speckle(9))
    sheet = "folder,patient,label\ncd0,p,benign\ncd1,q,normal\ncd2,r,benign"
    assert patients(load(site(folder, sheet, [f"cd{n}/a.png" for n in range(3)]))) == list("pqr")


@pytest.mark.parametrize("exclude", ["copies", "cop*/", "'copies/*.PNG'"])
def test_an_excluded_file_is_no_rival(folder, load, exclude):
    site(folder, "file,label\na,benign", ["images/a.png", "copies/a.png"], f"exclude: [{exclude}]")
    assert [(e.file, e.labels) for e in load(folder).examples] == [("images/a.png", (1,))]


def test_placeholders_are_no_ids():
    for word in (
        "00000000",
        "N/A",
        "-",
        "REMOVED",
        "keine Angabe",
        "ANON_ID",
        "Anonymous Patient",
        "xxxx",
        "no id",
    ):
        assert not real_id(word)
    for word in ("0", "007", "ANON-0012", "P1", "Anna", "患者1"):
        assert real_id(word) == word


def test_the_examination_stands_in_for_a_placeholder_in_sheet_and_dicom(folder, surveyed):
    for seed, exam in enumerate(["1.1", "1.1", "1.2"]):
        dicom(folder / str(seed), [speckle(seed)], PatientID="XXXXXX", StudyInstanceUID=exam)
    found = surveyed(site(folder, "file,patient,label\n0,REMOVED,benign\n2,REMOVED,benign", ()))
    assert patients(found.dataset) == ["exam 1.1", "exam 1.1", "exam 1.2"]
    assert "XXXXXX is a placeholder. It is on 3 of 3" in found.notices[0].text


@pytest.mark.parametrize(
    ("element", "values", "people"),
    [
        ("IssuerOfPatientID", ["A", "B", "A"], 2),
        ("PatientBirthDate", ["19500101", "19600101", "19700101", "19500101"], 3),
        ("PatientBirthDate", ["19500102", "19500201"], 1),
        ("StudyInstanceUID", [f"1.{n}" for n in range(10)], 10),
    ],
)
def test_several_people_under_one_id_are_told_apart_and_named(
    folder, surveyed, element, values, people
):
    for seed, value in enumerate(values):
        dicom(folder / str(seed), [speckle(seed)], PatientID="4711", **{element: value})
    found = surveyed(folder)
    assert len(set(patients(found.dataset))) == people
    assert "4711" in found.notices[0].text


@pytest.mark.parametrize("template", ["{patient}_*", "*/{patient}/*", "/benign/{patient}/**"])
def test_the_site_file_takes_the_patient_from_the_path(folder, load, template):
    files = ["benign/10/10_left.png", "benign/10/10_right.png", "benign/2/2_left_b.png"]
    assert patients(load(site(folder, None, files, f"patient_from: '{template}'"))) == [
        "10",
        "10",
        "2",
    ]


def test_a_row_about_one_side_labels_only_that_side(folder, surveyed):
    for seed, side in enumerate("LR"):
        dicom(folder / side, [speckle(seed)], AccessionNumber="A1", ImageLaterality=side)

    def read(sheet):
        found = surveyed(site(folder, f"accession,side,label\n{sheet}", ()))
        return [e.labels for e in found.dataset.examples], len(found.notices)

    assert read("A1,left,benign") == ([(1,), None], 0)
    assert read("A1,OS,benign\nA1,OD,normal") == ([(1,), (0,)], 0)
    assert read("A1,,benign") == ([(1,), (1,)], 1)


def test_an_id_under_a_misstated_character_set_is_matched(folder, load):
    tags = {"SpecificCharacterSet": "ISO_IR 100", "PatientID": "住院7".encode("gbk")}
    dicom(folder / "a", [speckle(0)], **tags)
    (example,) = load(site(folder, "patient,label\n住院7,benign", ())).examples
    assert (example.patient, example.labels) == ("住院7", (1,))


def test_a_reader_s_call_is_kept_and_a_reader_s_name_does_no_harm(folder, load):
    sheet = "file,label,reader\na.png,benign,Malignant\nb.png,benign,second shift"
    assert [example.reader for example in load(site(folder, sheet)).examples] == [(2,), None, None]
