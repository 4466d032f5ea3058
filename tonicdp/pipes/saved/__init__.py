"""The folders behind `Pipe.save_to_disk` and `load_from_disk`. `docs/saving.md` describes their format."""
