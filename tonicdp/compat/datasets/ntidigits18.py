"""N-TIDIGITS18."""

from typing import Any

from tonicdp import datasets
from tonicdp._storage.files import PathLike
from tonicdp.compat.datasets._base import TrainOrTest, integers


class NTIDIGITS18(TrainOrTest, ours=datasets.NTIDIGITS18):
    """`tonicdp.datasets.NTIDIGITS18` with Tonic's arguments, event type and labels."""

    base_url = (
        "https://www.dropbox.com/scl/fi/1x4lxt9yyw25sc3tez8oi/n-tidigits.hdf5?e=2&rlkey=w8gi5udvib2zqzosusa5tr3wq&dl=1"
    )
    file_md5 = "360a2d11e5429555c9197381cf6b58e0"
    filename = "n-tidigits.hdf5"
    class_map = {"o": 0, "1": 1, "2": 2, "3": 3, "4": 4, "5": 5, "6": 6, "7": 7, "8": 8, "9": 9, "z": 10}
    dtype = integers("txp")

    def __init__(
        self, save_to: PathLike, train: bool = True, single_digits: bool = False, *steps: Any, **options: Any
    ) -> None:
        super().__init__(save_to, train, *steps, single_digits=single_digits, **options)
