"""Site a of a federation, with a small export of PNGs whose patients only the sheet names."""

from fedward_core.files import write_atomic
from fedward_server.federation.roster import read_roster
from fedward_strategies.charter import draw_up_charter
from fedward_strategies.recipes.study_file import new_study
from tests.client.data.made import save, speckle
from tests.support.in_process import HEAD_LAYOUT, LAYOUT

STUDY = new_study(
    name="lumps",
    modality="chest-xray",
    classes=("benign", "malignant"),
    model="test_resnet",
    pretrained=False,
    image_size=32,
)


class Ward:
    def __init__(self, served, command, export):
        self.served, self.command, self.export = served, command, export
        self.home, self.sheet = served.site("a"), export / "labels.csv"
        self.write(export, range(12))

    def write(self, folder, numbers):
        folder.mkdir(exist_ok=True)
        for number in numbers:
            save(folder / f"{number}.png", speckle(number))
        rows = (f"{n}.png,{STUDY.classes[n % 2]},MRN-{n}\n" for n in numbers)
        (folder / "labels.csv").write_text("file,label,patient\n" + "".join(rows))

    def offer(self, charter=None, **settings):
        """As the running site stores one."""
        hub = self.served.home
        keys = (hub.identity().public_key, read_roster(hub).signing_keys())
        study = STUDY.model_copy(update=settings)
        drawn = draw_up_charter(study, *keys, HEAD_LAYOUT if study.folds else LAYOUT, "0" * 64)
        offered = drawn.model_copy(update=charter)
        offered.save(self.home.study(offered.digest()).offer)
        return offered

    def begin(self, charter):
        write_atomic(self.home.study(charter.digest()).steps / "study.key", "")

    def site(self, *arguments, **options):
        return self.command("site", *arguments, "--home", self.home.path, **options)

    def approve(self, charter, *more):
        return self.site(
            "approve", "--hash", charter.digest(), "--data", self.export, "--json", *more
        )

    def states(self):
        return [study["state"] for study in self.site("status", "--json").json["studies"]]
