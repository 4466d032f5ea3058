"""Mixes two datasets 3 to 1 from caches, stops in mid-epoch, and resumes. Both datasets are synthetic."""

import itertools

import torch

import tonicdp
from tonicdp.datasets import SyntheticNMNIST
from tonicdp.transforms import Denoise, DropEvent, ToFrame


def make_loader():
    large = SyntheticNMNIST("data", n_samples=120).map(Denoise(10_000)).cache("data/cache")
    small = SyntheticNMNIST("data", n_samples=20, seed=1, stabilize=True).cache("data/cache")
    mix = tonicdp.MultiDataset(large, small, with_metadata=True)
    frames = mix.map(DropEvent(0.1)).map(ToFrame(n_time_bins=10))
    sampler = tonicdp.MultiDatasetBatchSampler(mix, batch_size=8, samples_per_dataset=(6, 2))
    return tonicdp.Loader(frames, batch_sampler=sampler, seed=0, num_workers=2)


if __name__ == "__main__":
    loader = make_loader()
    batches = iter(loader)
    for _, _, facts in itertools.islice(batches, 3):
        print("From the datasets", facts["dataset_index"].tolist())
    torch.save(loader.state_dict(), "data/loader.pt")

    resumed = make_loader()  # As a new process would. It finds the caches built.
    resumed.load_state_dict(torch.load("data/loader.pt", weights_only=True))
    same = [torch.equal(ours[0], unbroken[0]) for ours, unbroken in zip(resumed, batches, strict=True)]
    print(f"Resumed: {sum(same)} of the {len(same)} remaining batches equal those of the unbroken run")
