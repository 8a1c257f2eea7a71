import tarfile

import pytest

from tests.reports.pages import ARCHIVE, Stored
from tests.support import browser as chromium


@pytest.fixture(scope="session")
def stored(tmp_path_factory):
    """The homes that 0.1.0 wrote, without their weights and sums: pages with no study to run."""
    folder = tmp_path_factory.mktemp("pages")
    with tarfile.open(ARCHIVE, "r|xz") as archive:
        for member in archive:
            if member.name.endswith(".json") and "/steps/" not in member.name and member.isfile():
                archive.extract(member, folder, filter="data")
    return Stored(folder)


@pytest.fixture
def browser():
    return chromium.browser()
