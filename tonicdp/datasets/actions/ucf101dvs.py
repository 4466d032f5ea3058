"""UCF101-DVS."""

import re
import warnings

import numpy as np

from tonicdp.datasets.base import EventDataset
from tonicdp.datasets.labels import with_published_labels
from tonicdp.datasets.sample_lists import Files, near_the_top
from tonicdp.datasets.vision.asldvs import read_upright
from tonicdp.errors import CorruptFileError
from tonicdp.pipes import FileReader, Index, ManualResource, Member, Pipe

_PAGE = "https://www.dropbox.com/sh/ie75dn246cacf6n/AACoU-_zkGOAwj51lSCM0JhGa?dl=0"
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
    """

    task = "actions"
    splits = {"all": None}
    reported_counts = {"all": 13_300}
    published_classes = {"all": 101}
    resources = {
        "all": [
            ManualResource(
                f"from {_PAGE}", f"Yin Bi - UCF101-DVS-Part{part}.zip", extracted=near_the_top("[A-Z]*/*.mat")
            )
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
        index.metadata = {**index.metadata, "video": np.array([_video_of(member) for member, _ in index], str)}
        files = Files(index, lambda member: "/".join(member.name.split("/")[-2:]))  # One may be zipped and extracted.
        once = np.sort([files.position(key, "mat") for key in files.keys("mat")]).astype(np.int64)
        is_full = np.array([not _is_empty(index[position][0]) for position in once.tolist()], bool)
        if len(empty := once[~is_full]):
            first = index.sample_name(empty.item(0))
            warnings.warn(f"{len(empty)} file(s) hold no events and are left out: {first}", stacklevel=2)
        return FileReader(index).map(read_upright, input_col=0).subset(once[is_full])


def _video_of(member: Member) -> str:
    """Such as "v_Archery_g01". A file with another kind of name is a video by itself."""
    clip = _CLIP.fullmatch(member.name.rpartition("/")[2])
    return clip[1] if clip else member.name


def _is_empty(member: Member) -> bool:
    try:
        return member.size < _LARGEST_EMPTY_BYTES and not len(read_upright(bytes(member.read())))
    except CorruptFileError:  # It is named when it is read.
        return False
