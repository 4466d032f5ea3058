"""The public names of Tonic that are not here, and what to use in their place."""

from collections.abc import Callable
from typing import Any, NamedTuple

_WAVEFORMS = "Waveforms are no events. Use torchaudio.transforms and torchaudio.functional, in a Compose if you like."
_DATASET = "Run `tonicdp list` for the datasets here, or open its files with tonicdp.io.open_recording."
_CACHE_FILES = "Tonic's cache and metadata files are neither read nor written. Use the dataset class itself."


class LeftOut(NamedTuple):
    """What one module leaves out, and what to use instead."""

    #: The names, or `None` for the whole module.
    names: tuple[str, ...] | None
    remedy: str


#: By the module's name within `compat`.
LEFT_OUT = {
    "audio_augmentations": LeftOut(None, _WAVEFORMS),
    "audio_transforms": LeftOut(None, _WAVEFORMS),
    "cached_dataset": LeftOut(("save_to_disk_cache", "load_from_disk_cache"), _CACHE_FILES),
    "sliced_dataset": LeftOut(("save_metadata", "load_metadata"), _CACHE_FILES),
    "datasets": LeftOut(("NERDD", "VPR", "nerdd", "pokerdvs131", "visual_place_recognition"), _DATASET),
    "download_utils": LeftOut(("USER_AGENT",), "Downloads go under this package's own name."),
    "functional.to_bina_rep": LeftOut(("bina_rep",), "Use to_bina_rep_numpy."),
}


def explaining(module: str) -> Callable[[str], Any]:
    """Return the `__getattr__` of a module from which something is left out."""
    names, remedy = LEFT_OUT[module.removeprefix("tonicdp.compat.")]

    def explain(name: str) -> Any:
        message = f"{module} leaves out {name}. {remedy}"
        if names is None:
            # These modules have classes and one function. Other names, such as `__path__`, are only probed for.
            if name[0].isupper() or name == "normalize":
                raise ImportError(message)  # `from ... import` would replace the message of an AttributeError.
        elif name in names:
            raise AttributeError(message)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return explain
