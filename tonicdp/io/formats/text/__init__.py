"""Text and CSV files with a line for each event."""
