"""Reading event files, and decoding their bytes."""

from tonicdp._storage.byte_sources import ByteSource, open_source
from tonicdp.io import zipped as _zipped  # noqa: F401  It registers its format.
from tonicdp.io.format import Format
from tonicdp.io.formats.aedat2 import decode_aedat2
from tonicdp.io.formats.aedat3 import decode_aedat3
from tonicdp.io.formats.aedat4.decoding import decode_aedat4
from tonicdp.io.formats.atis import decode_atis
from tonicdp.io.formats.mat import decode_mat
from tonicdp.io.formats.npy import decode_npy, decode_npz
from tonicdp.io.formats.prophesee.dat import decode_dat
from tonicdp.io.formats.prophesee.raw import decode_raw
from tonicdp.io.formats.prophesee.shift import metavision_shift
from tonicdp.io.formats.text.decoding import decode_text
from tonicdp.io.opening import open_recording
from tonicdp.io.read import decode_events, read_events
from tonicdp.io.recordings.recording import Recording
from tonicdp.io.registry import register_format
from tonicdp.io.write import write_events

__all__ = [
    "ByteSource",
    "Format",
    "Recording",
    "decode_aedat2",
    "decode_aedat3",
    "decode_aedat4",
    "decode_atis",
    "decode_dat",
    "decode_events",
    "decode_mat",
    "decode_npy",
    "decode_npz",
    "decode_raw",
    "decode_text",
    "metavision_shift",
    "open_recording",
    "open_source",
    "read_events",
    "register_format",
    "write_events",
]
