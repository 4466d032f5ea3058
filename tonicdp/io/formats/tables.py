"""The formats that hold columns of numbers, whose order and unit of time the caller may have to give."""

from tonicdp.io.format import Format, starts_with
from tonicdp.io.formats.mat import decode_mat
from tonicdp.io.formats.npy import decode_npy, decode_npz
from tonicdp.io.formats.text.decoding import TextStream, decode_text

_OPTIONS = ("time_unit", "columns", "extra")

TEXT = Format("text", decode_text, ("txt", "csv", "tsv"), options=_OPTIONS, stream=TextStream, version=2)
MAT = Format("mat", decode_mat, ("mat",), starts_with(b"MATLAB "), (*_OPTIONS, "group", "offset_unit"), version=1)
NPY = Format("npy", decode_npy, ("npy",), starts_with(b"\x93NUMPY"), _OPTIONS, version=1)
NPZ = Format("npz", decode_npz, ("npz",), options=(*_OPTIONS, "group"), version=1)
