"""The TRIPOD+AI checklist (Collins et al., BMJ 2024;385:e078378), filled in from the record."""

from collections.abc import Iterator

from fedward_core.report.formatting import listed, long_date
from fedward_core.report.opening import Opening
from fedward_core.study.charter import MIN_PATIENTS
from fedward_server.report import statements
from fedward_server.report.account import Account

HEADER = ("item", "topic", "status", "from_the_record", "authors_must_add")

_TOPICS = {
    "1": "Title",
    "2": "Abstract",
    "3a": "Clinical context and existing models",
    "3b": "Target population, purpose and users",
    "3c": "Known health inequalities",
    "4": "Objectives",
    "5a": "Sources of data",
    "5b": "Dates of the data",
    "6a": "Setting and centres",
    "6b": "Eligibility",
    "6c": "Treatments",
    "7": "Data preparation",
    "8a": "Definition of the outcome",
    "8b": "Who assessed the outcome",
    "8c": "Blinding of the outcome",
    "9a": "Choice of predictors",
    "9b": "Definition of predictors",
    "9c": "Who assessed the predictors",
    "10": "Sample size",
    "11": "Missing data",
    "12a": "Partition of the data",
    "12b": "Handling of predictors",
    "12c": "Model and its building",
    "12d": "Differences between centres: method",
    "12e": "Measures of performance",
    "12f": "Updating: method",
    "12g": "How predictions were calculated",
    "13": "Class imbalance",
    "14": "Fairness",
    "15": "Model output",
    "16": "Training against evaluation data",
    "17": "Ethical approval",
    "18a": "Funding",
    "18b": "Conflicts of interest",
    "18c": "Protocol",
    "18d": "Registration",
    "18e": "Data sharing",
    "18f": "Code sharing",
    "19": "Patient and public involvement",
    "20a": "Flow of participants",
    "20b": "Characteristics of participants",
    "20c": "Evaluation against development participants",
    "21": "Participants in each analysis",
    "22": "Model specification",
    "23a": "Performance",
    "23b": "Differences between centres: results",
    "24": "Updating: results",
    "25": "Interpretation",
    "26": "Limitations",
    "27a": "Poor or missing input",
    "27b": "What users must do",
    "27c": "Next steps",
}


def checklist(account: Account, opening: Opening) -> Iterator[tuple[str, ...]]:
    """A row for every item, under `HEADER`."""
    known = _methods(account) | _results(account, opening)
    for item, topic in _TOPICS.items():
        recorded, missing = known.get(item, ("", "All of it: the record has nothing."))
        status = "for the authors" if not recorded else "partly filled" if missing else "filled"
        yield item, topic, status, recorded, missing


def _methods(account: Account) -> dict[str, tuple[str, str]]:
    charter, study = account.charter, account.study
    sites = f"{len(charter.sites)} hospitals: {listed(sorted(charter.sites), most=1000)}"
    classes = "; ".join(
        ": ".join(filter(None, [c, study.definitions.get(c)])) for c in study.classes
    )
    aim = "Recalibration and evaluation" if charter.base else "Development and internal evaluation"
    updating = "New thresholds, on new patients." if charter.base else "None."
    if start := charter.starts_from and study.start_from:
        aim = "Evaluation" if charter.only_tests else "Updating and internal evaluation"
        if not charter.only_tests:
            updating = f"Training went on from the weights of {start.lineage[0].name}."
    words = account.wording
    does = words.aim if words else f"tells apart {listed(study.classes, most=100)}"
    figures = "AUC, sensitivity, specificity, predictive values, coverage, referral and reliability"
    if words:
        figures = listed((m.title for m in words.measures.values()), most=100)
    roles = (
        f"All but the test patients train and calibrate, by {study.folds}-fold cross-fitting."
        if study.is_cross_fitted
        else "Training, validation, calibration and test patients are disjoint."
    )
    test = (
        f" Patients first examined from {long_date(study.test_from)} test."
        if study.test_from
        else ""
    )
    return {
        "1": (f"{aim} of a federated model of {study.modality} images.", "The population."),
        "3b": (statements.intended_use(study), "The population, and the place in the pathway."),
        "4": (f"{aim} of a model that {does}.", ""),
        "5a": (
            f"Each hospital's own labelled images. {account.custody}",
            "How they were collected, and how representative they are.",
        ),
        "6a": (f"{sites}.", "Their locations and level of care."),
        "7": (
            "At every site alike, images were cropped as their modality asks and scaled to "
            f"{study.image_size} pixels. Unreadable and blank files were left out.",
            "",
        ),
        "8a": (f"{classes}.", "The reference standard, and when it was assessed."),
        "9a": ("The image's pixels, and nothing else.", ""),
        "9b": (f"{study.modality} images or clips.", "The scanners and how images were acquired."),
        "10": ("Every usable patient that the hospitals approved.", "Why that number is enough."),
        "11": (
            "Nothing was imputed. Files without a label had no part in calibration or testing.",
            "How many were left out: each hospital's data check counts them.",
        ),
        "12a": (
            f"Split by patient within each hospital, with seed {study.splitting_seed} unless the "
            f"hospital declared its own split.{test} {roles}",
            "",
        ),
        "12b": (f"Pixels were read by {study.model}, with no hand-made features.", ""),
        "12c": (
            f"The {study.recipe} recipe on {study.model} "
            f"({'pretrained' if study.pretrained else 'random initial weights'}; trainable: "
            f"{study.trainable}), trained by {statements.method(study)} over secure sums, with "
            f"seed {study.seed}. The charter in release.json has every setting."
            + " sweep.csv has the settings that were compared."
            * bool(charter.study.sweep),
            "Any settings that were tried in earlier studies.",
        ),
        "12d": ("One shared model. Each hospital sets its own thresholds and is tested apart.", ""),
        "12e": (
            f"{figures}, with 95% intervals by patient."
            + " Summed figures carry added noise." * account.is_noisy,
            "",
        ),
        "12f": (updating, ""),
        "12g": ("By the released model and thresholds, as `fedward predict` applies them.", ""),
        "14": (
            "Each hospital's own report breaks results down by scanner and by its sheet's columns.",
            "Those results, and anything else done for fairness.",
        ),
        "15": (statements.output(study), ""),
        "16": ("lineage.csv names the hospitals that made the model." + test, "How they differ.")
        if charter.starts_from
        else ("Test patients come from the same hospitals as training patients." + test, ""),
        "18c": (
            f"Each hospital approved the charter {charter.digest()}.",
            "Where to find the protocol.",
        ),
        "18e": (account.custody, "Whether data can be requested."),
    }


def _results(account: Account, opening: Opening) -> dict[str, tuple[str, str]]:
    if not (manifest := account.manifest):
        return {}
    is_updated = account.charter.base or (account.charter.starts_from and account.study.rounds)
    withheld = f"Counts under {MIN_PATIENTS} are withheld."
    sharing = f"results.csv, for {len(account.shared)} of {len(account.charter.sites)} hospitals."
    return {
        "2": (" ".join([opening.headline, *opening.findings]), "The rest of the abstract."),
        "18f": (f"fedward {manifest.version}.", "Where to obtain it."),
        "20a": (f"flow.csv and flow.svg. {withheld}", "Patients excluded before the export."),
        "20b": (f"cohort.csv. {withheld}", "Age, sex and other traits, which stay at each site."),
        "21": ("flow.csv, and cohort.csv for the test patients of each class.", ""),
        "22": (
            f"The signed release, whose weights hash to {manifest.weights}.",
            "Terms of access.",
        ),
        "23a": (
            "results.csv, and the figures beside it.",
            "Subgroups, from the hospitals' reports.",
        ),
        "23b": (
            sharing if account.shared else "",
            "Results of hospitals that have not shared theirs."
            * (len(account.shared) < len(account.charter.sites)),
        ),
        "24": ("results.csv." if is_updated else "No model was updated.", ""),
        "26": (" ".join(statements.limits(account.charter, manifest.unfit_reasons)), "Any others."),
        "27a": ("An unreadable or unfamiliar image gets no confident answer, and is referred.", ""),
        "27b": ("A clinician reads every referred image.", "The training that users need."),
    }
