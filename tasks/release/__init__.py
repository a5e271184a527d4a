"""Publishing, and what follows it."""
