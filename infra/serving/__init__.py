"""The registered models. Each loads from its own files and answers a DataFrame with one, row for row."""
