"""What becomes of each event, and the pairs that the encoder learns from."""
