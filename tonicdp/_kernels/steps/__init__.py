"""The compiled steps: each is written once, for the columns of one recording. See `columns`."""
