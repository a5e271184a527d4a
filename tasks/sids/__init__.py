"""From the encoder to semantic IDs, and their monitoring."""
