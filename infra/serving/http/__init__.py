"""`sidflow serve`: the published release over HTTP. All ranking is the models' own."""
