"""What the formats that hold columns share: names of columns, units of time, and tables in text."""
