"""What puts a table of semantic IDs to use in a model of the user's own."""
