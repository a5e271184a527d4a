"""Vector quantisers and their kernels."""
