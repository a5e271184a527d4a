"""What can be known by counting: trends, a user's own habits, what goes together, clicks, and words. No torch."""
