"""The functions under Tonic's names, with its defaults and its order of arguments.

Each lies in the module where Tonic has it, and calls a class of `compat.transforms`.
"""

from tonicdp.compat.functional.crop import crop_numpy
from tonicdp.compat.functional.decimate import decimate_numpy
from tonicdp.compat.functional.denoise import denoise_numpy
from tonicdp.compat.functional.drop_event import drop_by_area_numpy, drop_by_time_numpy, drop_event_numpy
from tonicdp.compat.functional.drop_pixel import (
    drop_pixel_numpy,
    drop_pixel_raster,
    identify_hot_pixel,
    identify_hot_pixel_raster,
)
from tonicdp.compat.functional.event_downsampling import differentiator_downsample, integrator_downsample
from tonicdp.compat.functional.refractory_period import refractory_period_numpy
from tonicdp.compat.functional.spatial_jitter import spatial_jitter_numpy
from tonicdp.compat.functional.time_jitter import time_jitter_numpy
from tonicdp.compat.functional.time_skew import time_skew_numpy
from tonicdp.compat.functional.to_averaged_timesurface import to_averaged_timesurface_numpy
from tonicdp.compat.functional.to_bina_rep import to_bina_rep_numpy
from tonicdp.compat.functional.to_frame import to_frame_numpy
from tonicdp.compat.functional.to_timesurface import to_timesurface_numpy
from tonicdp.compat.functional.to_voxel_grid import to_voxel_grid_numpy
from tonicdp.compat.functional.uniform_noise import uniform_noise_numpy

__all__ = [
    "crop_numpy",
    "decimate_numpy",
    "denoise_numpy",
    "differentiator_downsample",
    "drop_by_area_numpy",
    "drop_by_time_numpy",
    "drop_event_numpy",
    "drop_pixel_numpy",
    "drop_pixel_raster",
    "identify_hot_pixel",
    "identify_hot_pixel_raster",
    "integrator_downsample",
    "refractory_period_numpy",
    "spatial_jitter_numpy",
    "time_jitter_numpy",
    "time_skew_numpy",
    "to_averaged_timesurface_numpy",
    "to_bina_rep_numpy",
    "to_frame_numpy",
    "to_timesurface_numpy",
    "to_voxel_grid_numpy",
    "uniform_noise_numpy",
]
