"""The modules in which pickles of earlier releases look for transforms that have moved since."""

from tonicdp.transforms import downsampling, geometry, reversal, timing

vars(geometry).update(Downsample=downsampling.Downsample, EventDownsampling=downsampling.EventDownsampling)
vars(timing).update(RandomTimeReversal=reversal.RandomTimeReversal)
