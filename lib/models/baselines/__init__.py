"""What our models are compared with."""
