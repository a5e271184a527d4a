"""From codes to semantic IDs, and the diagnosis of a table of them."""
