import shutil

import pytest

from tests.end_to_end.simulation.folders import write_site, write_study
from tests.support.command import fedward


def replace_in(path, old, new):
    path.write_text(path.read_text().replace(old, new, 1))


def empty_folder(folder, arguments):
    shutil.rmtree(folder / "b")
    (folder / "b").mkdir()
    return ["Site b", str(folder / "b")]


def misspelt_key(folder, arguments):
    replace_in(folder / "study.yaml", "rounds", "ruonds")
    return ["line 7", "Did you mean 'rounds'?"]


def unknown_class(folder, arguments):
    replace_in(folder / "c" / "labels.csv", "right", "middle")
    return ["Site c", "middle", "left"]


def wrong_folder(folder, arguments):
    arguments[-1] += "-typo"
    return ["c-typo does not exist"]


def wrong_study_path(folder, arguments):
    arguments[1] = folder / "absent.yaml"
    return ["absent.yaml", "No such file"]


def too_few_sites(folder, arguments):
    del arguments[-2:]
    return ["have 2, need 3"]


def too_few_patients(folder, arguments):
    shutil.rmtree(folder / "a")
    write_site(folder / "a", seed=9, patients=9)
    return ["Site a", "have 9, need 10"]


def one_folder_twice(folder, arguments):
    arguments[-1] = f"c={folder / 'a'}"
    return ["a and c hold the same data"]


def one_name_twice(folder, arguments):
    arguments[-1] = f"A={folder / 'c'}"
    return ["given twice"]


def name_that_is_a_path(folder, arguments):
    arguments[-1] = f"../c={folder / 'c'}"
    return ["cannot be a site's name"]


def output_inside_the_data(folder, arguments):
    arguments[3] = folder / "a" / "out"
    return ["never written to"]


def output_with_other_files(folder, arguments):
    (folder / "out").mkdir()
    (folder / "out" / "report.html").write_text("mine")
    return ["would be overwritten"]


def cache_inside_the_data(folder, arguments):
    arguments += ["--cache", folder / "a"]
    return ["Choose a --cache outside every site's folder"]


def class_that_nobody_has(folder, arguments):
    replace_in(folder / "study.yaml", "[left, right]", "[left, right, middle]")
    return ["No site has a training patient of the class 'middle'"]


def pickled_weights(folder, arguments):
    (folder / "weights.pt").write_bytes(b"")
    replace_in(folder / "study.yaml", "pretrained: false", "pretrained: weights.pt")
    return ["not a .safetensors file"]


@pytest.mark.parametrize(
    "spoil",
    [
        empty_folder,
        misspelt_key,
        unknown_class,
        wrong_folder,
        wrong_study_path,
        too_few_sites,
        too_few_patients,
        one_folder_twice,
        one_name_twice,
        name_that_is_a_path,
        output_inside_the_data,
        output_with_other_files,
        cache_inside_the_data,
        class_that_nobody_has,
        pickled_weights,
    ],
)
def test_bad_input_is_named_before_any_process_starts(tmp_path, spoil):
    arguments = write_study(tmp_path)
    expected = spoil(tmp_path, arguments)
    result = fedward(*arguments)
    assert result.returncode == 2
    assert [text for text in expected if text not in result.stderr] == [], result.stderr
    assert "Traceback" not in result.stderr
    assert not list(tmp_path.rglob("site.log"))
