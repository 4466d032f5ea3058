"""Folders that were preprocessed for the detector RVT."""
