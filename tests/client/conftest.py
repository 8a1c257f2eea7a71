import shutil

import pytest

from tests.support import small_study


@pytest.fixture(scope="session")
def findings(tmp_path_factory):
    """A finished multi-label study, whose files have no patient ids."""
    return small_study.finished(tmp_path_factory.mktemp("findings"), small_study.STUDY)


@pytest.fixture(scope="session")
def lesions(tmp_path_factory):
    """A finished study of three exclusive classes."""
    root = tmp_path_factory.mktemp("lesions")
    return small_study.finished(root, small_study.LESIONS, words={}, images_a_patient=1)


@pytest.fixture
def large(findings, tmp_path):
    """A copy of the home of the multi-label study's largest site, before any look."""
    leave_out = shutil.ignore_patterns("cache", "steps", "looks", "reports")
    return shutil.copytree(findings.site("large").path, tmp_path / "large", ignore=leave_out)
