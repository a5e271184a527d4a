"""Two-tower encoders of queries and items."""
