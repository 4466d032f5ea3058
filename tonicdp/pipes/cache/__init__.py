"""The cache behind `Pipe.cache` and `Pipe.in_memory`. `docs/caching.md` describes the format of its files."""
