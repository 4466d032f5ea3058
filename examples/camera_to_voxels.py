"""Turns your own camera file into batches of voxel grids: python camera_to_voxels.py recording.raw"""

import sys

import tonicdp
from tonicdp.transforms import ToVoxelGrid

recording = tonicdp.io.open_recording(sys.argv[1])  # If the file states no size, add sensor_size=(width, height, 2).
grids = recording.windows(window_us=50_000).map(ToVoxelGrid(n_time_bins=5))
for x, window in tonicdp.Loader(grids, batch_size=4, num_workers=2):
    print(tuple(x.shape), window["start_us"].tolist())
