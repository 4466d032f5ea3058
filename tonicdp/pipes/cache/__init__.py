"""The cache behind `Pipe.cache` and `Pipe.in_memory`. `docs/saving.md` describes the format of its files."""
