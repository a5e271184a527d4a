"""Finding a catalog's best items without reading all of it."""
