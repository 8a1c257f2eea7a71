"""Clips from their files to a release, and that release as a later study's lesion model."""

import re
import shutil

import pytest

import fedward
from fedward.simulation.output import Output
from fedward_client.data.decoded import DecodeFailure
from fedward_client.data.load import load_batch, load_site
from fedward_client.data.reading.cache import open_cache
from fedward_client.data.reading.reader import Reader
from fedward_client.data.scan_folder import survey
from fedward_client.data.study_data import StudyData
from fedward_client.home import DataSource
from fedward_client.recipes.triplet.report import Pretraining
from fedward_core.errors import InputError
from fedward_core.files import write_csv
from fedward_core.progress import silent
from fedward_core.study.splits import Split, split_of
from fedward_strategies.audit.verify import audit
from fedward_strategies.recipes.study_file import new_study
from tests.client.data.made import dicom, numbered, numbers_in, save, speckle, video
from tests.support.small_study import TINY, run_in_process

KEYS = TINY | {"name": "clips", "recipe": "triplet", "classes": ("normal", "mass"), "rounds": 4}
KEYS |= {"model": "test_vit", "trainable": "head", "pooling": ("mean",), "folds": 5}
KEYS |= {"compare_alone": False, "personalise": False}
KEYS |= {"positive": "mass", "sensitivity": 0.6, "specificity": 0.6}
KEYS |= {"recipe_options": {"pretrain_rounds": 1, "negatives": 8}}
STUDY = new_study(**KEYS)


def patients(site, split, count):
    names = (f"{site}{n}" for n in range(200))
    return [name for name in names if split_of(name, STUDY.seed) == split][:count]


def scan(seed, has_mass):
    image = speckle(seed, 48, 48)
    image[8:40, 8:40] //= 4 if has_mass else 1
    return image


def write_site(folder, number, labelled=0, clips=0):
    """Labelled stills of so many patients in each split, and training patients' bare clips."""
    splits = (Split.TRAIN, Split.CALIBRATION, Split.TEST)
    rows = []
    for n, name in enumerate(p for s in splits for p in patients(folder.name, s, labelled)):
        save(folder / f"{name}.png", scan(1000 * number + n, n % 2))
        rows.append((f"{name}.png", STUDY.classes[n % 2], name))
    for n, name in enumerate(patients(folder.name, Split.TRAIN, clips)):
        dicom(folder / f"{name}.dcm", [scan(1000 * number + 500 + n, n % 2)] * 16, PatientID=name)
    if rows:
        write_csv(folder / "labels.csv", ("file", "label", "patient"), rows)
    return DataSource(folder=folder)


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    root = tmp_path_factory.mktemp("triplet")
    sites = {"a": (4, 5), "b": (4, 5), "stills": (4, 0), "video": (0, 10)}
    sources = {name: write_site(root / name, n, *sites[name]) for n, name in enumerate(sites)}
    return root, run_in_process(STUDY, sources, Output(root / "out"))


def test_bare_video_pre_trains_and_labelled_stills_train_the_head(ran):
    root, output = ran

    def summed(site):
        uploads = output.coordinator.path.glob(f"studies/*/steps/*/{site}.upload")
        return {re.sub("[^a-z]", "", each.parent.name) for each in uploads}

    assert audit(output.coordinator.path, [output.site("video").path]).ok
    assert summed("video") & {"pretrain", "train"} == {"pretrain"}
    assert summed("stills") & {"pretrain", "train"} == {"train"}

    rows = fedward.load(output.release).predict(root / "video").rows
    assert len(rows) == 10
    assert [row.p_positive for row in rows] == pytest.approx(
        [e.probabilities["mass"] for e in rows]
    )
    assert all(row.refer == (row.decision != "negative") for row in rows)
    assert fedward.drift(root / "video", home=output.site("a").path).patients == 10
    for site, anchors, words in (
        ("a", 20, "clips of 5 of this"),
        ("stills", 0, "other sites' clips"),
    ):
        [folder] = output.site(site).studies()
        found = Pretraining.load(folder.path / "appendices" / "pretraining.json")
        assert (found.took_place, found.anchors) == (True, anchors)
        assert words in (folder.path / "report.html").read_text()
    passed_over = found.model_copy(update={"took_place": False})
    assert "There was no pre-training" in passed_over.html(folder.manifest())


@pytest.fixture
def site(tmp_path):
    """One clip of a training patient, which shows a mass from its 20th frame on."""
    frames = [scan(7, False)] * 20 + [scan(7, True)] * 16
    dicom(tmp_path / "site" / "0.dcm", frames, PatientID=patients("p", Split.TRAIN, 1)[0])
    return tmp_path / "site"


def name_lesion_model(site, release, classes="[Mass]", more=""):
    (site / "site.yaml").write_text(
        f"lesion_model:\n  release: {release}\n  classes: {classes}\n{more}"
    )


def data_of(site, **changes):
    study = new_study(**KEYS | changes)
    return StudyData(load_site(site, study, site.parent / "cache"), study)


def test_a_strided_clip_is_every_fifth_frame_of_training_patients_clips_alone(tmp_path):
    folder, cache = tmp_path / "site", tmp_path / "cache"
    drawn = (Split.CALIBRATION, Split.TEST)  # Under cross-fitting, the first trains too.
    rows = [(f"{split}.mp4", "", patients("p", split, 1)[0]) for split in drawn]
    for n, (file, _, _) in enumerate(rows):
        video(folder / file, numbered(100 * n + 23)[100 * n :])
    write_csv(folder / "labels.csv", ("file", "label", "patient"), rows)
    study = new_study(**KEYS | {"modality": "chest-xray", "image_size": 80})
    found = survey(folder, study, cache, silent)
    # Bars are near copies of each other, which can join patients: ask who trains now.
    trains = [split_of(e.patient, study.seed) != Split.TEST for e in found.dataset.examples]
    assert [e.footage is not None for e in found.dataset.examples] == trains
    example = next(e for e in found.dataset.examples if e.footage)
    assert numbers_in(example.footage.frames()) == example.footage.numbers == [0, 5, 10, 15, 20]
    assert example.frames == 8
    assert "have 1, need 5" in " ".join(map(str, found.notices))
    assert not any(e.footage for e in load_batch(folder, study, cache).examples)

    with open_cache(cache) as index:
        assert index.forget([], [example.picture.source]) == 2


def test_a_clip_whose_strided_frames_are_damaged_is_noted_and_a_passing_fault_stops(
    site, monkeypatch
):
    read, refusal = Reader.read, DecodeFailure(reason="damaged: frame 5")
    monkeypatch.setattr(
        Reader, "read", lambda self, paths, frames=None: [refusal] if frames else read(self, paths)
    )
    found = survey(site, STUDY, site.parent / "cache", silent)
    assert "0.dcm: left out of pre-training: damaged: frame 5" in map(str, found.notices)
    refusal = refusal.model_copy(update={"lasting": False})
    with pytest.raises(InputError, match="cannot be read for pre-training"):
        data_of(site)


def test_an_earlier_release_picks_the_frames_and_is_bound_to_the_approval(ran, site):
    shutil.copytree(ran[1].release, site.parent / "earlier")
    digests = {data_of(site, image_size=48).digest()}
    # So small a study's probabilities are noisy, so the bar is set between its two answers.
    for has_mass in (0, 1):
        save(site.parent / "stills" / f"{has_mass}.png", scan(7, has_mass))
    low, high = (
        e.p_positive for e in fedward.load(ran[1].release).predict(site.parent / "stills").rows
    )
    for more in ("", f"  at_least: {(low + high) / 2}\n"):
        name_lesion_model(site, "../earlier", more=more)
        data = data_of(site, image_size=48)
        digests.add(data.digest())
    assert len(digests) == 3
    [sample] = data.split_data().unlabelled
    assert sample.footage.shows_lesion().tolist() == [False] * 4 + [True] * 4


@pytest.mark.parametrize(
    ("classes", "changes", "words"),
    [
        ("[tumour]", {}, "no class 'tumour'"),
        ("[normal, mass]", {}, "would keep every frame"),
        ("[]", {}, "line 3"),
        ("[mass]", {"modality": "echo"}, "is for ultrasound"),
        ("[mass]", {"seed": 1}, "calibration and test patients"),
    ],
)
def test_an_unsuited_lesion_model_is_refused(ran, site, classes, changes, words):
    name_lesion_model(site, ran[1].release, classes)
    with pytest.raises(InputError, match=words):
        data_of(site, **changes)


def test_an_altered_lesion_model_is_refused(ran, site):
    release = shutil.copytree(ran[1].release, site.parent / "earlier")
    weights = release / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1] + b"\x01")
    name_lesion_model(site, release)
    with pytest.raises(InputError, match=r"lesion model: The release's weights\.safetensors"):
        data_of(site)
