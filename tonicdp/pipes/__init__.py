"""The stages that datasets are chained from."""

from tonicdp.pipes.index import FileReader, Index
from tonicdp.pipes.listing import FileOpener, FolderLister, ZipArchiveLoader
from tonicdp.pipes.mapper import Mapper
from tonicdp.pipes.members import Member
from tonicdp.pipes.pipe import Pipe

__all__ = ["FileOpener", "FileReader", "FolderLister", "Index", "Mapper", "Member", "Pipe", "ZipArchiveLoader"]
