"""UCF101-DVS."""

import re
import warnings

import numpy as np

from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.files import near_the_top
from tonicdp.datasets.labels import with_published_labels
from tonicdp.datasets.sample_lists import FilesByKey
from tonicdp.datasets.vision.asldvs import read_upright
from tonicdp.errors import CorruptFileError
from tonicdp.pipes import FileReader, Index, ManualResource, Member, Pipe

_HOW = (
    "extract the archives or their class folders from the Google Drive file with the id "
    "1icJFUNJZEofOke-9bizfD-m4643G1ycg; the older link is reported dead: "
    "https://www.dropbox.com/sh/ie75dn246cacf6n/AACoU-_zkGOAwj51lSCM0JhGa?dl=0"
)
#: Only files below this size are decoded to see whether they are empty.
_LARGEST_EMPTY_BYTES = 1_024
_ACTIONS = """
ApplyEyeMakeup ApplyLipstick Archery BabyCrawling BalanceBeam BandMarching BaseballPitch Basketball BasketballDunk
BenchPress Biking Billiards BlowDryHair BlowingCandles BodyWeightSquats Bowling BoxingPunchingBag BoxingSpeedBag
BreastStroke BrushingTeeth CleanAndJerk CliffDiving CricketBowling CricketShot CuttingInKitchen Diving Drumming Fencing
FieldHockeyPenalty FloorGymnastics FrisbeeCatch FrontCrawl GolfSwing Haircut HammerThrow Hammering HandstandPushups
HandstandWalking HeadMassage HighJump HorseRace HorseRiding HulaHoop IceDancing JavelinThrow JugglingBalls JumpRope
JumpingJack Kayaking Knitting LongJump Lunges MilitaryParade Mixing MoppingFloor Nunchucks ParallelBars PizzaTossing
PlayingCello PlayingDaf PlayingDhol PlayingFlute PlayingGuitar PlayingPiano PlayingSitar PlayingTabla PlayingViolin
PoleVault PommelHorse PullUps Punch PushUps Rafting RockClimbingIndoor RopeClimbing Rowing SalsaSpin ShavingBeard
Shotput SkateBoarding Skiing Skijet SkyDiving SoccerJuggling SoccerPenalty StillRings SumoWrestling Surfing Swing
TableTennisShot TaiChi TennisSwing ThrowDiscus TrampolineJumping Typing UnevenBars VolleyballSpiking WalkingWithDog
WallPushups WritingOnBoard YoYo
"""
_MISSPELLINGS = {"Billards": "Billiards"}
_CLIP = re.compile(r"(v_.*_g\d+)_c\d+.*")


class UCF101DVS(EventDataset):
    """The videos of UCF101 on a monitor, recorded by a DAVIS240.

    It takes the five archives, or the class folders that they hold. Labels number the sorted folders, and a copy that
    lacks some keeps the published labels. No split comes with the files. UCF101's own go by `group`, which `metadata`
    has beside `clip` and `video`, and `split` keeps the clips of a video together. Files with no events are left out,
    with a warning. y is 179 minus the stored value, as for `ASLDVS`, which is unconfirmed.

    Args:
        root: The folder or URL that holds the dataset's folder. It may be given as `save_to`.
        split: Only "all", which is the default.
        train: Leave it out, as there are no official splits.
        download: Fetch missing files from `TONICDP_MIRROR`, if that is set. Otherwise an error says where to get them.
        verify: Check that the files are the published ones. Turn it off for a subset or a repacked archive.
        transform: Applied to the events.
        target_transform: Applied to the target.
        transforms: Applied last, as `transforms(events, target)`, and returns the pair.
        storage_options: For fsspec, if `root` is a URL.
    """

    task = "actions"
    splits = {"all": None}
    reported_counts = {"all": 13_300}
    published_classes = {"all": 101}
    resources = {
        "all": [
            ManualResource(_HOW, f"Yin Bi - UCF101-DVS-Part{part}.zip", extracted=near_the_top("[A-Z]*/*.mat"))
            for part in range(1, 6)
        ]
    }
    known_classes = tuple(_ACTIONS.split())
    sensor_size = (240, 180, 2)
    group_by = "video"
    citation = (
        "Bi, Chadha, Abbas, Bourtsoulatze and Andreopoulos (2020), Graph-Based Spatio-Temporal Feature Learning for "
        "Neuromorphic Vision Sensing"
    )
    licence = "None stated"

    def build(self) -> Pipe:
        index = Index(self.members(), r"[^/]+/(?:v_[^/]*_g(?P<group>\d+)_c(?P<clip>\d+))?[^/]*\.mat")
        index = with_published_labels(index, self.known_classes, _MISSPELLINGS)
        videos = [_video_of(member) for member, _ in index]
        index.metadata = {**index.metadata, "video": np.array(videos, str)}

        # A clip may be there twice, zipped and extracted, and is taken once.
        files = FilesByKey(index, _class_and_filename)
        kept = []
        empty = []
        for position in sorted(files.position(key, "mat") for key in files.keys("mat")):
            member, _ = index[position]
            if _is_empty(member):
                empty.append(position)
            else:
                kept.append(position)
        if empty:
            first = index.sample_name(empty[0])
            warnings.warn(f"{len(empty)} file(s) hold no events and are left out: {first}", stacklevel=2)
        return FileReader(index).map(read_upright, input_col=0).subset(np.array(kept, np.int64))


def _class_and_filename(member: Member) -> str:
    *_, folder, filename = member.name.split("/")
    return f"{folder}/{filename}"


def _video_of(member: Member) -> str:
    """Return the name of a clip's video, such as "v_Archery_g01". A file named otherwise is a video by itself."""
    clip = _CLIP.fullmatch(member.name.rpartition("/")[2])
    return clip[1] if clip else member.name


def _is_empty(member: Member) -> bool:
    if member.size >= _LARGEST_EMPTY_BYTES:
        return False
    try:
        return len(read_upright(bytes(member.read()))) == 0
    except CorruptFileError:  # It is reported when its sample is read.
        return False
