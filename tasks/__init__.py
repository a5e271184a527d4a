"""Pipeline steps, one a file: each reads tables, calls `sidflow.lib` and writes tables."""
