"""The requests about one file, made so that no fsspec file system fetches or lists more than was asked for."""

from typing import Any

from tonicdp._storage import web_folders


def fresh_info(file_system: Any, path: str) -> dict[str, Any]:
    """Return fsspec's `info` of a file or folder as it is now: its memory of listings is not used."""
    if _is_hub(file_system) and file_system.resolve_path(path).path:
        # Without `refresh` the hub lists the whole parent, and without `expand_info` it leaves out the version.
        info = file_system.info(path, refresh=True, expand_info=True)
        if info["type"] == "directory":  # The listing of a file's parent stays, or each read would fetch it again.
            file_system.invalidate_cache(path)
        return info

    file_system.invalidate_cache(path)
    info = file_system.info(path)
    if web_folders.is_web(file_system) and web_folders.names_in(file_system, path, info) is not None:
        return {"type": "directory"}
    return info


def whole_file(file_system: Any, path: str) -> bytes:
    if _is_hub(file_system):  # As a stream, which does not rest on a listing that may be outdated.
        return file_system.cat_file(path, block_size=0)
    return file_system.cat_file(path)


def byte_range(file_system: Any, path: str, start: int, stop: int) -> bytes:
    """Return those bytes of a file, with nothing read ahead."""
    from fsspec import AbstractFileSystem
    from fsspec.caching import BaseCache, ReadAheadCache

    has_own_method = getattr(file_system.cat_file, "__func__", None) is not AbstractFileSystem.cat_file
    if has_own_method:
        return file_system.cat_file(path, start=start, end=stop)

    # The inherited method opens a file that reads 5 MiB ahead, and not every file system takes `cache_type`.
    options = {"size": stop} if _is_hub(file_system) else {}  # Its listing's size may be outdated.
    with file_system.open(path, "rb", **options) as file:
        cache = getattr(file, "cache", None)
        if isinstance(cache, ReadAheadCache):
            file.cache = BaseCache(cache.blocksize, cache.fetcher, cache.size)
        file.seek(start)
        return file.read(stop - start)


def _is_hub(file_system: Any) -> bool:
    """Return whether this is the file system of the Hugging Face Hub."""
    return file_system.protocol == "hf"
