"""The experiment that tells which kind of ID to publish."""
