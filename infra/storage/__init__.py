"""What a workspace keeps: files, tables, records and the manifest."""
