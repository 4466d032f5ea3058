"""N-Caltech101."""

from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.decoding import read_atis
from tonicdp.datasets.labels import with_published_labels
from tonicdp.pipes import FileReader, HttpResource, Index, Pipe

_OBJECTS = """
BACKGROUND_Google Faces_easy Leopards Motorbikes accordion airplanes anchor ant barrel bass beaver binocular bonsai
brain brontosaurus buddha butterfly camera cannon car_side ceiling_fan cellphone chair chandelier cougar_body
cougar_face crab crayfish crocodile crocodile_head cup dalmatian dollar_bill dolphin dragonfly electric_guitar elephant
emu euphonium ewer ferry flamingo flamingo_head garfield gerenuk gramophone grand_piano hawksbill headphone hedgehog
helicopter ibis inline_skate joshua_tree kangaroo ketch lamp laptop llama lobster lotus mandolin mayfly menorah
metronome minaret nautilus octopus okapi pagoda panda pigeon pizza platypus pyramid revolver rhino rooster saxophone
schooner scissors scorpion sea_horse snoopy soccer_ball stapler starfish stegosaurus stop_sign strawberry sunflower tick
trilobite umbrella watch water_lilly wheelchair wild_cat windsor_chair wrench yin_yang
"""


class NCALTECH101(EventDataset):
    """Caltech101 pictures on a monitor, recorded by an ATIS camera that makes three saccades.

    Recordings vary in extent within `sensor_size`. Labels number the folders, capitals first. A copy that
    lacks some of them keeps the published labels.

    Args:
        root: The folder or URL that holds the dataset's folder. It may be given as `save_to`.
        split: Only "all", which is the default.
        train: Leave it out, as there are no official splits.
        download: Fetch the files that are missing.
        verify: Check that the files are the published ones. Turn it off for a subset or a repacked archive.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        storage_options: For fsspec, if `root` is a URL.
    """

    splits = {"all": 8_709}
    published_classes = {"all": 101}
    resources = {
        "all": [
            HttpResource(
                "https://data.mendeley.com/public-files/datasets/cy6cvx3ryv/files/"
                "36b5c52a-b49d-4853-addb-a836a8883e49/file_downloaded",
                "N-Caltech101-archive.zip",
                sha256="c70d387facd67f38f04a6f0afc4b1181416f2610cb924afa1f16fed99f7ebb9f",
                size=3_989_375_649,
                published_as="Caltech101.zip",
                extracted="Caltech101",
            )
        ]
    }
    task = "objects"
    known_classes = tuple(_OBJECTS.split())
    sensor_size = (240, 180, 2)
    citation = (
        "Orchard, Jayawant, Cohen and Thakor (2015), Converting Static Image Datasets to Spiking "
        "Neuromorphic Datasets Using Saccades"
    )
    licence = "Reported as CC BY 4.0; see https://www.garrickorchard.com/datasets/n-caltech101"

    def build(self) -> Pipe:
        index = Index(self.members(), r"Caltech101/[^/]+/[^/]+\.bin")
        index = with_published_labels(index, self.known_classes)
        return FileReader(index).map(read_atis, input_col=0)
