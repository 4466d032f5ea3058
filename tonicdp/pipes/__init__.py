"""The stages that datasets are chained from, and the resources they are downloaded as."""

from tonicdp._storage.archives.listing import FileOpener, FolderLister, TarArchiveLoader, ZipArchiveLoader
from tonicdp._storage.archives.members import Member
from tonicdp._storage.archives.unpacking import unpack
from tonicdp._storage.download.http import GDriveReader, HttpReader
from tonicdp._storage.download.resources import GDriveResource, HttpResource, ManualResource, Resource
from tonicdp._storage.download.saving import HashChecker, Saver
from tonicdp.pipes.cache.cache import Cache
from tonicdp.pipes.ops.blending import Blended
from tonicdp.pipes.ops.clips import Clips
from tonicdp.pipes.ops.mapper import Mapper
from tonicdp.pipes.ops.selection import Filter, Shuffler, Subset
from tonicdp.pipes.ops.slicing import Sliced
from tonicdp.pipes.ops.splitting import Fold, Split
from tonicdp.pipes.ops.stream import Stream
from tonicdp.pipes.pipe import Pipe, as_pipe
from tonicdp.pipes.sources.index import FileReader, Index
from tonicdp.pipes.sources.table import TablePipe
from tonicdp.pipes.sources.takes import Take, Truth
from tonicdp.pipes.sources.windows import Windows

__all__ = [
    "Blended",
    "Cache",
    "Clips",
    "FileOpener",
    "FileReader",
    "Filter",
    "Fold",
    "FolderLister",
    "GDriveReader",
    "GDriveResource",
    "HashChecker",
    "HttpReader",
    "HttpResource",
    "Index",
    "ManualResource",
    "Mapper",
    "Member",
    "Pipe",
    "Resource",
    "Saver",
    "Shuffler",
    "Sliced",
    "Split",
    "Stream",
    "Subset",
    "TablePipe",
    "Take",
    "TarArchiveLoader",
    "Truth",
    "Windows",
    "ZipArchiveLoader",
    "as_pipe",
    "unpack",
]
