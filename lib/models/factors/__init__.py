"""What DHE and CIESS share: a vector for each user and item, and the backbones that score them."""
