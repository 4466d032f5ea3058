"""How ranks agree on a seed that the user left open: rank 0 leaves its own in the process group's store.

A collective would hang if one rank loaded alone. With a store, rank 0 never waits, and the others wait a limited time.
"""

import collections
import dataclasses
import os
import time
import traceback
from pathlib import Path
from typing import Any

import torch

from tonicdp.loading.order.epochs import Order, Shard

TIMEOUT_SECONDS = 60.0
_POLL_SECONDS = 0.02
_PACKAGE_FOLDER = f"{Path(__file__).parents[1]}{os.sep}"
_REMEDY = "Pass the same seed= on every rank."

#: How many loaders this process has made of each description.
_loaders_made: collections.Counter[Any] = collections.Counter()


@dataclasses.dataclass(frozen=True)
class DrawnSeed:
    """The seed that this process drew for a loader, and the key that the same loader has on every rank."""

    own: int
    key: str

    @classmethod
    def for_loader(cls, generator: torch.Generator | None, order: Order, shard: Shard | None) -> "DrawnSeed":
        """Draw a seed from `generator`, or from torch's. `shard` is the one that the user named, if any."""
        device = "cpu" if generator is None else generator.device
        own = int(torch.randint(2**62, (), generator=generator, device=device))
        # Each line of a program counts its own loaders, so one that only some ranks make shifts no other's key.
        description = f"{_calling_line()}/{order.length}/{order.shuffle}"
        _loaders_made[description, shard] += 1
        number = _loaders_made[description, shard]
        drawn = cls(own, key=f"{description}/{number}")

        group = Shard.of_process()
        loads_alone = shard == Shard()
        if group.rank == 0 and group.world_size > 1 and not loads_alone:
            drawn._publish()  # Now, so that another rank may load before this one does.
        return drawn

    def shared(self, shard: Shard) -> int:
        """Return the seed that rank 0 drew for this loader."""
        group = Shard.of_process()
        if group.world_size < shard.world_size:
            raise ValueError(
                f"The {shard.world_size} ranks must agree on the loader's order, and there is no process group of them "
                f"all to share a seed through. {_REMEDY}"
            )
        if group.rank == 0:
            return self._publish()
        try:
            return self._wait_for_rank_0()
        except RuntimeError as error:
            raise RuntimeError(
                f"Rank {group.rank} did not get this loader's seed from rank 0: {error} Each rank has to make the "
                f"loader in the same line of the program, over as many samples. {_REMEDY} If this rank loads alone, "
                "pass shard=False."
            ) from None

    @property
    def _store_key(self) -> str:
        # torchrun's store outlives ranks that it restarts.
        restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", 0)
        return f"tonicdp/seed/{restarts}/{self.key}"

    def _publish(self) -> int:
        """Offer this process's seed to the store, and return the seed that the store then holds.

        The first value under a key stays, as another rank may have read it already.
        """
        return int(_store().compare_set(self._store_key, "", str(self.own)))

    def _wait_for_rank_0(self) -> int:
        """Return the seed that rank 0 has published, as soon as it is there."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not _store().check([self._store_key]):
            if time.monotonic() > deadline:
                raise RuntimeError(f"None came within {TIMEOUT_SECONDS:g} s.")
            time.sleep(_POLL_SECONDS)
        return int(_store().get(self._store_key))


def _store() -> Any:
    """Return the key-value store of the default process group."""
    return torch.distributed.distributed_c10d._get_default_store()


def _calling_line() -> str:
    """Return the file and line of the innermost caller outside this package.

    The file's folder is left out, as that may differ between nodes.
    """
    for frame, line in traceback.walk_stack(None):
        if not frame.f_code.co_filename.startswith(_PACKAGE_FOLDER):
            return f"{Path(frame.f_code.co_filename).name}:{line}"
    return ""
