import pytest

from fedward_core.errors import InputError
from fedward_core.study.config import Study
from fedward_strategies.recipes.standard.options import MODEL
from fedward_strategies.recipes.study_file import new_study, read_study

CLEAN = "name: breast\nmodality: breast-ultrasound\nclasses: [normal, benign, malignant]\n"


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "study.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_study(path)

    return read


def test_three_lines_are_a_whole_study(read):
    study = read(CLEAN)
    assert study.classes == ("normal", "benign", "malignant")
    assert (study.confidence, study.model) == (0.95, MODEL)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"---\n# A comment\n\n{CLEAN}\n\n".encode(),
        CLEAN.replace("breast-ultrasound", "Breast Ultrasound").encode(),
        CLEAN.replace("[normal, benign, malignant]", "\n- normal\n- benign\n- malignant").encode(),
    ],
)
def test_other_ways_of_saving_give_the_same_study(read, content):
    assert read(content) == read(CLEAN)


def test_class_names_stay_text(read):
    study = read(CLEAN.replace("normal, benign, malignant", "no, yes, 01, 1.10, null"))
    assert study.classes == ("no", "yes", "01", "1.10", "null")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "roudns: 3\n", "line 4: unknown key 'roudns'. Did you mean 'rounds'?"),
        (CLEAN + "rounds: many\n", "line 4: rounds cannot be 'many'"),
        (CLEAN + "rounds: -1\n", "line 4: rounds cannot be '-1'"),
        (CLEAN + "confidence: 95\n", "line 4: confidence cannot be '95'"),
        (CLEAN + "confidence: nan\n", "line 4: confidence cannot be 'nan'"),
        (CLEAN + "trainable: some\n", "write all, head or last-N"),
        (CLEAN + "pretrained:\n", "line 4: 'pretrained' has no value"),
        (CLEAN + "definitions:\n  # benign: x\n", "line 4: 'definitions' has no value"),
        (CLEAN + "definitions:\n\tbenign: x\n", "Indent with spaces"),
        (CLEAN + "confidence: 0,95\n", "a plain number with a point"),
        (CLEAN + "test_from: 31.01.2026\n", "write a date like 2026-01-31"),
        (CLEAN + "test_from: 20260131\n", "write a date like 2026-01-31"),
        (CLEAN + "name: again\n", "line 4: 'name' is given twice"),
        (CLEAN.replace("breast-ultrasound", "mri"), "'echo', 'fundus'"),
        (CLEAN.replace("benign", "Normal"), "listed twice"),
        (CLEAN.replace("benign", "a|b"), "vertical bar"),
        (CLEAN.replace(", benign, malignant", ""), "at least two classes"),
        (CLEAN.replace("[", "").replace("]", ""), "write a list"),
        (CLEAN.replace("normal", "none") + "multi_label: true\n", "every class is absent"),
        (CLEAN.replace("name: breast\n", ""), "'name' is missing"),
        (CLEAN.replace("]", ""), "line 4"),
        (CLEAN.replace(": ", ":\N{NO-BREAK SPACE}", 1), "no-break spaces"),
        ("", "holds no settings"),
        (CLEAN + "start_from: ~nobody-here/release\n", "there is no such folder"),
        (CLEAN + "a: &a [x]\nb: *a\n", "aliases"),
        ("a: " + "[" * 5000, "nested"),
        (CLEAN + "#" * 300_000, "too large: over 256 KiB"),
        (CLEAN.replace("normal", "正常").encode("gbk"), "Save it as UTF-8"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_fault_is_refused_by_name(read, content, message):
    with pytest.raises(InputError) as raised:
        read(content)
    assert message in str(raised.value)


def test_every_problem_is_reported_at_once(read):
    with pytest.raises(InputError, match=r"(?s)rounds.*sede"):
        read(CLEAN + "rounds: x\nsede: 1\n")


@pytest.mark.parametrize("line", ["model: resnet18", "pretrained: false", "pretrained: no"])
def test_another_model_does_not_inherit_the_tuned_settings(read, line):
    study = read(f"{CLEAN}{line}\n")
    assert (study.model, study.trainable, study.image_size) == ("resnet18", "all", 224)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"modality": "Breast Ultrasound"}, ("head", 224, (), True)),
        ({"modality": "fundus"}, ("head", 308, ("token", "mean", "max", "min", "spread"), False)),
        ({"modality": "fundus", "trainable": "last-2"}, ("last-2", 168, (), False)),
        ({"modality": "echo", "image_size": 112}, ("head", 112, ("mean", "spread"), True)),
        ({"modality": "echo", "model": "resnet50", "trainable": "head"}, ("head", 224, (), False)),
    ],
)
def test_each_modality_has_its_defaults_and_what_is_written_wins(fields, expected):
    study = new_study(name="s", classes=("a", "b"), **fields)
    assert (study.trainable, study.image_size, study.pooling, study.find_lesions) == expected


def test_the_weights_path_is_relative_to_the_file_and_stays_with_the_coordinator(read, tmp_path):
    study = read(CLEAN + "pretrained: weights/model.safetensors\n")
    assert study.pretrained == str(tmp_path / "weights" / "model.safetensors")
    assert study.shared() == read(CLEAN)


def test_a_study_survives_being_sent(read):
    study = read(CLEAN + "learning_rate: 0.00007\n")
    assert Study.model_validate_json(study.canonical()) == study
