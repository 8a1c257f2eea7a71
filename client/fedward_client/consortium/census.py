"""A site's part in a census."""

from fedward_client.data.study_data import StudyData, cases_of
from fedward_client.home import StudyFolder
from fedward_core.study.charter import Charter
from fedward_strategies.consortium.census import CensusStage
from fedward_strategies.driver import StudyState
from fedward_strategies.recipes import stages_of
from fedward_strategies.statistics.noise import Contribution


def census_contribution(
    charter: Charter, folder: StudyFolder, data: StudyData, state: StudyState
) -> Contribution:
    """Once the count has come back verified, the site stores it and has nothing more to add."""
    (stage,) = stages_of(charter)
    assert isinstance(stage, CensusStage)
    if state.census:
        state.census.save(folder.census)
        return stage.nothing()
    everyone = data.at([index for indices in data.indices.values() for index in indices])
    return stage.contribution(cases_of(everyone, charter.study), data.cases)
