"""From the user's files to checked tables."""
