"""An HDF5 array of large rows, such as frames, which are read one at a time into memory that the caller has."""

import math
from typing import Any

import numpy as np

from tonicdp._base.extras import optional
from tonicdp._base.memory import scratch
from tonicdp.errors import CorruptFileError, naming
from tonicdp.io.formats.hdf5.blosc import BLOSC_FILTER, unpack_into
from tonicdp.io.formats.hdf5.file import Hdf5File, filters_of
from tonicdp.io.formats.hdf5.unwritten import check_written


class Hdf5Rows:
    """The array `name` of a file. It pickles, and any thread may read it.

    Where a row of bytes is one Blosc chunk, h5py only fetches the chunk. It is then unpacked outside h5py's lock and
    the GIL, so that threads work side by side.
    """

    def __init__(self, file: Hdf5File, name: str) -> None:
        self.file = file
        self.name = name
        with file.reading():
            if name not in file or getattr(file.item(name), "shape", None) is None:
                raise CorruptFileError(f"{file.path} has no array called {name}. Replace it with a fresh copy.")
            array = file[name]
            self.shape: tuple[int, ...] = array.shape
            self.dtype: np.dtype = array.dtype.newbyteorder("=")
            is_row_a_chunk = array.chunks == (1, *self.shape[1:])
            self._has_blosc_rows = is_row_a_chunk and self.dtype.itemsize == 1 and filters_of(array) == [BLOSC_FILTER]
        with naming(file.path):
            check_written(file, name, is_read_through=False)

    def cache_key(self) -> Any:
        return self.file.cache_key()

    def read_into(self, row: int, out: np.ndarray) -> None:
        """Write a row into `out`, which has the row's shape, and may have any strides and any type that holds it."""
        if out.dtype != self.dtype or not out.flags.c_contiguous:
            own = scratch.empty(math.prod(out.shape), self.dtype).reshape(out.shape)
            self.read_into(row, own)
            out[...] = own
        elif not (self._has_blosc_rows and self._unpack_into(row, out)):
            with self.file.reading():
                self.file[self.name].read_direct(out, np.s_[row])

    def _unpack_into(self, row: int, out: np.ndarray) -> bool:
        """Unpack a row's chunk. Returns False if it is of a kind that HDF5 has to unpack."""
        codecs = optional("imagecodecs", "codecs", f"The compression of {self.file.path}")
        corner = (row,) + (0,) * out.ndim
        with self.file.reading():
            skipped_filters, chunk = self.file[self.name].id.read_direct_chunk(corner)
            return not skipped_filters and unpack_into(chunk, out.reshape(-1).view(np.uint8), codecs)
