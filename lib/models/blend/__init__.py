"""A published model is a blend: counts and a network each shortlist items, and a small combiner ranks them."""
