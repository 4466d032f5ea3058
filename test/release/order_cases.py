"""Which samples come when: in an epoch, after a checkpoint, in a bag and in a split.

The samples are numbers, so no case depends on what a seeded transform draws.
"""

import itertools

from torch.utils import data

from fixtures.inputs import Listed, samples
from release.pinning import plain
from tonicdp import Loader, MultiDataset, MultiDatasetBatchSampler, MultiDatasetSampler, stacked_batch_loader
from tonicdp.nodes import Header, Stack
from tonicdp.transforms import SliceByTime


def numbered(count, first=0):
    return Listed(list(range(first, first + count)))


def first_time(sample):
    events, _ = sample
    return int(events["t"][0])


def sequences():
    """The slices of four recordings, each known by the time of its first event."""
    slices = Listed(samples("plain", 4)).slice(SliceByTime(1500, include_incomplete=True))
    return slices.map(first_time)


def shuffled(seed, count=11, **options):
    return Loader(numbered(count), 2, shuffle=True, seed=seed, **options)


def sampled(seed, keyword, make):
    pipe = MultiDataset(numbered(13), numbered(3, 100))
    batch_size = {"batch_size": 3} if keyword == "sampler" else {}
    return Loader(pipe, seed=seed, **batch_size, **{keyword: make(pipe)})


#: From a seed to a loader or a node.
LOADERS = {
    "plain": lambda seed: Loader(numbered(11), 2, seed=seed),
    "shuffled": shuffled,
    "sharded": lambda seed: shuffled(seed, shard=(1, 2), drop_last=True, num_workers=2),
    "sharded with padding": lambda seed: shuffled(seed, shard=(1, 2)),
    "sharded exactly once": lambda seed: shuffled(seed, shard=(2, 3), exactly_once=True),
    "sampler": lambda seed: sampled(seed, "sampler", data.RandomSampler),
    "batch sampler": lambda seed: sampled(
        seed, "batch_sampler", lambda pipe: data.BatchSampler(data.RandomSampler(pipe), 3, False)
    ),
    "mixing": lambda seed: sampled(seed, "sampler", lambda pipe: MultiDatasetSampler(pipe, (1, 2))),
    "mixing batches": lambda seed: sampled(
        seed, "batch_sampler", lambda pipe: MultiDatasetBatchSampler(pipe, 5, (3, 2), seed=4)
    ),
    "stacked": lambda seed: stacked_batch_loader(numbered(11), 3, 2, subset_size=9, replacement=True, seed=seed),
    "stacked and sharded": lambda seed: stacked_batch_loader(numbered(11), 2, 2, seed=seed, shard=(1, 2)),
    "sequential": lambda seed: Loader(sequences(), 3, shuffle=True, sequential=True, seed=seed),
    "sequential and sharded": lambda seed: Loader(
        sequences(), 2, shuffle=True, sequential=True, seed=seed, shard=(1, 2)
    ),
    "node": lambda seed: shuffled(seed).as_node(),
    "Stack": lambda seed: Stack(shuffled(seed, 9).as_node(), shuffled(seed + 1, 9).as_node()),
    "Header": lambda seed: Header(shuffled(seed).as_node(), 4),
}
#: A fresh loader of this kind no longer pads, but its checkpoint says that it did.
CHECKPOINTED = LOADERS | {"sharded in order": lambda seed: Loader(numbered(11), 2, seed=seed, shard=(1, 2))}
#: The epochs, and then the batches, that were taken before a state was saved.
MOMENTS = {"fresh": (0, 0), "between epochs": (1, 0), "mid-epoch": (1, 2)}


def _epoch(loader):
    if not isinstance(loader, Loader):
        loader.reset()
    return loader


def saved_state(name, moment):
    loader = CHECKPOINTED[name](5)
    epochs, steps = MOMENTS[moment]
    for _ in range(epochs):
        list(_epoch(loader))
    batches = iter(_epoch(loader))
    list(itertools.islice(batches, steps))
    return loader.state_dict()


def resumed(name, state):
    """The rest of the state's epoch and the next, from a loader that was made with another seed."""
    loader = CHECKPOINTED[name](99)
    if isinstance(loader, Loader):
        loader.load_state_dict(state)
    else:
        loader.reset(state)
    return plain([list(loader), list(_epoch(loader))])


def two_epochs(name):
    loader = LOADERS[name](6)
    return plain([list(_epoch(loader)), list(_epoch(loader))])


def bags(**options):
    loader = stacked_batch_loader(numbered(23), 3, 4, seed=6, **options)
    return plain([(loader.member_indices(member), loader.out_of_bag(member)) for member in range(3)])


def labelled():
    return Listed([(number, number * number % 3) for number in range(41)])


def numbers_in(*parts):
    return [[number for number, _ in part] for part in parts]


def split(**options):
    return numbers_in(*labelled().split([0.6, 0.25, 0.15], **options))


ORDERS = {
    **{f"epochs: {name}": lambda name=name: two_epochs(name) for name in LOADERS},
    "bags: subsets": lambda: bags(subset_size=7),
    "bags: bootstrap": lambda: bags(replacement=True),
    "bags: large bootstrap": lambda: bags(subset_size=30, replacement=True),
    "shuffle": lambda: numbers_in(labelled().shuffle(12345)),
    "split": split,
    "split: seeded": lambda: split(seed=12345),
    "split: stratified": lambda: split(stratify=True),
    "split: stratified and seeded": lambda: split(seed=12345, stratify=True),
    "split: unshuffled": lambda: split(shuffle=False),
    "split: stratified and unshuffled": lambda: split(stratify=True, shuffle=False),
    "split: of a shuffled pipe": lambda: numbers_in(*labelled().shuffle(1).split([0.5, 0.5])),
}
