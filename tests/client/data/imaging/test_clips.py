import pytest
from pydicom import uid

from fedward_core.errors import InputError
from fedward_core.study.modality import Modality
from fedward_strategies.recipes.study_file import new_study
from tests.client.data.made import (
    STUDY,
    colours,
    dicom,
    jpeg,
    numbered,
    numbers_in,
    pixels_of,
    read,
    reason_for,
    save,
    site,
    speckle,
    video,
)

SAMPLED_OF_100 = [6, 18, 31, 43, 56, 68, 81, 93]


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", {"g": "10", "bf": "0"}),
        ("a.mp4", "libx264", {"x264-params": "keyint=16:bframes=3:b-adapt=0:scenecut=0"}),
        ("a.mp4", "libx264", {"x264-params": "keyint=8:bframes=3:b-adapt=0:open-gop=1:scenecut=0"}),
        ("a.mp4", "mpeg4", {"g": "12", "bf": "2"}),
        ("a.avi", "libx264", {"x264-params": "bframes=3:b-adapt=0"}),
        ("a.avi", "mpeg4", {}),
        ("a.avi", "mjpeg", {}),
    ],
)
def test_a_clip_is_one_example_of_evenly_spaced_frames(tmp_path, name, codec, options):
    dataset = read(video(tmp_path / name, numbered(100), codec, **options))
    assert not dataset.skipped
    assert [example.frames for example in dataset.examples] == [8]
    assert numbers_in(dataset.pixels(0)) == SAMPLED_OF_100


def test_a_short_clip_is_not_padded(tmp_path):
    assert numbers_in(pixels_of(video(tmp_path / "a.mp4", numbered(3)))) == [0, 1, 2]


@pytest.mark.parametrize(
    ("container", "codec", "syntax"),
    [
        ("mp4", "libx264", uid.MPEG4HP41),
        ("mpegts", "libx264", uid.MPEG4HP41),
        ("h264", "libx264", uid.MPEG4HP41),
        ("mpeg2video", "mpeg2video", uid.MPEG2MPML),
        ("mp4", "libx265", uid.HEVCMP51),
    ],
)
def test_video_inside_dicom_is_decoded(tmp_path, container, codec, syntax):
    frames = numbered(100)
    stream = video(tmp_path / "stream", frames, codec, container=container).read_bytes()
    path = dicom(tmp_path / "IM1", frames, "YBR_PARTIAL_420", syntax=syntax, fragments=[stream])
    assert numbers_in(pixels_of(path)) == SAMPLED_OF_100


def test_video_inside_dicom_with_fewer_frames_than_promised_is_refused(tmp_path):
    stream = video(tmp_path / "stream", numbered(60), container="h264").read_bytes()
    path = dicom(tmp_path / "IM1", numbered(100), syntax=uid.MPEG4HP41, fragments=[stream])
    assert "60 of 100 frames" in reason_for(path)


def test_of_1300_frames_only_the_sampled_ones_are_decoded(tmp_path):
    """Every other frame is rubbish, which a decoder would refuse."""
    sampled = [81, 243, 406, 568, 731, 893, 1056, 1218]
    frames = numbered(1300)
    fragments = [jpeg(frames[i]) if i in sampled else b"rubbish!" for i in range(1300)]
    path = dicom(
        tmp_path / "IM1", frames, "YBR_FULL_422", syntax=uid.JPEGBaseline8Bit, fragments=fragments
    )
    assert numbers_in(pixels_of(path)) == [index % 1024 for index in sampled]


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.avi", "mjpeg")])
@pytest.mark.parametrize("kept", [0.1, 0.7, 0.95])
def test_a_truncated_clip_is_skipped(tmp_path, name, codec, kept):
    path = video(tmp_path / name, numbered(100), codec)
    content = path.read_bytes()
    path.write_bytes(content[: int(kept * len(content))])
    assert "truncated" in reason_for(path)


def test_wide_video_pixels_are_made_square(tmp_path):
    clip = pixels_of(video(tmp_path / "a.mp4", [colours()[:, ::2].copy()] * 2, pixel_width=2))
    assert abs(clip - pixels_of(save(tmp_path / "a.png", colours()))).mean() < 3


def test_a_key_frame_is_exact_and_leaves_the_sample_alone(folder, load):
    video(folder / "a.mp4", numbered(100))
    uncropped = STUDY.model_copy(update={"modality": Modality.CHEST_XRAY})
    dataset = load(site(folder, "file,label,frame\na.mp4,benign,37", files=()), uncropped)
    assert numbers_in(dataset.key_pixels(0)[None]) == [37]
    assert numbers_in(dataset.pixels(0)) == SAMPLED_OF_100


def test_a_key_frame_past_the_end_is_refused(folder, load):
    video(folder / "a.mp4", numbered(10))
    with pytest.raises(InputError, match="key frame 10 is past the end"):
        load(site(folder, "file,label,frame\na.mp4,benign,10", files=()))


@pytest.mark.parametrize(
    ("others", "fault"),
    [
        ("0.dcm,asd,6,,,,\n", "the key frame is of another finding"),
        ("0.dcm,vsd,2,,,,\n0.dcm,vsd,6,,,,\n", "a box that names none of them"),
    ],
)
def test_a_box_without_a_frame_is_not_put_on_a_guessed_one(folder, load, others, fault):
    study = new_study(name="s", modality="echo", classes=("vsd", "asd"), multi_label=True)
    dicom(folder / "0.dcm", [speckle(seed, 64, 64) for seed in range(9)])
    sheet = "file,label,frame,x0,y0,x1,y1\n0.dcm,vsd,,10,12,30,34\n"
    (folder / "labels.csv").write_text(sheet + others)
    with pytest.raises(InputError, match=fault):
        load(folder, study)
    (folder / "labels.csv").write_text(sheet + "0.dcm,vsd,6,,,,\n")
    assert any(mark.box for mark in load(folder, study).examples[0].marks)
