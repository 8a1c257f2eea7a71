import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from fedward_core.errors import InputError
from tests.client.data.made import dicom, save, screen, site, speckle


def patients(dataset):
    return {example.file: example.patient for example in dataset.examples}


def test_one_image_under_two_ids_joins_the_patients_and_their_other_files(folder, surveyed):
    dicom(folder / "copy", [speckle(0)])
    found = surveyed(
        site(folder, "file,patient,label\na.png,p,benign\ncopy,q,benign\nb.png,q,normal\nc.png,r,")
    )
    assert patients(found.dataset) == {"a.png": "p", "b.png": "p", "c.png": "r", "copy": "p"}
    assert [[e.file for e in copies.examples] for copies in found.copies] == [["a.png", "copy"]]


def test_a_real_id_wins_over_a_file_that_stands_in(folder, load):
    dicom(folder / "z", [speckle(0)], PatientID="z9")
    first, *_ = load(site(folder, None)).examples
    assert (first.file, first.patient, first.has_patient_id) == ("a.png", "z9", True)


def test_one_image_under_two_labels_stops_the_study(folder, load):
    save(folder / "copy.bmp", speckle(0))
    site(folder, "file,label\na.png,benign\ncopy.bmp,malignant")
    with pytest.raises(InputError, match=r"duplicate of copy\.bmp.*benign here, malignant there"):
        load(folder)
    assert "a.png" in patients(load(site(folder, None, site_file="exclude: [copy.bmp]")))


def test_another_name_in_the_banner_does_not_hide_a_copy(folder, load):
    save(folder / "a.png", screen(banner="DOE JANE")[0])
    save(folder / "b.png", screen(banner="ROE MARY")[0])
    assert set(patients(load(folder)).values()) == {"a.png"}


def test_an_image_saved_again_smaller_stays_with_its_patient(folder, load):
    picture = ndimage.zoom(speckle(0), 4, order=1)
    save(folder / "a.png", picture)
    save(folder / "b.jpg", np.asarray(Image.fromarray(picture).resize((256, 192))), quality=80)
    assert set(patients(load(folder)).values()) == {"a.png"}


@pytest.mark.parametrize("noise", [0, 2, 20])
def test_patients_who_only_look_alike_stay_apart(folder, load, noise):
    y, x = np.mgrid[:96, :96]
    for seed in range(12):
        anatomy = np.where(abs(x - 48) < y / 2, 60 + y, 0)
        lesion = 60 * (np.hypot(x - 48, y - 60) < 5 + seed / 2)
        texture = (speckle(seed, 96, 96) - 110.0) * noise / 35 * (anatomy > 0)
        save(folder / f"{seed}.png", np.clip(anatomy + lesion + texture, 0, 255).astype(np.uint8))
    assert len(set(patients(load(folder)).values())) == 12
