"""Tonic's file reader, transforms and collation under torch's DataLoader. Its dataset classes would download."""

import tonic
import torch

from tonicdp import EVENT_DTYPE


class Files(torch.utils.data.Dataset):
    def __init__(self, paths, transform):
        self.samples = [(str(path), int(path.parent.name)) for path in paths]
        self.transform = transform

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        path, label = self.samples[index]
        return self.transform(tonic.io.read_mnist_file(path, dtype=EVENT_DTYPE)), label


class Arrays(torch.utils.data.Dataset):
    def __init__(self, recordings, transform):
        self.recordings = recordings
        self.transform = transform

    def __len__(self):
        return len(self.recordings)

    def __getitem__(self, index):
        return self.transform(self.recordings[index]), 0


def loader(dataset, batch_size=64, **arguments):
    return torch.utils.data.DataLoader(dataset, batch_size, collate_fn=tonic.collation.PadTensors(), **arguments)
