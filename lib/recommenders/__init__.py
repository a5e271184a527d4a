"""DHE, CIESS and AutoMLP, and their baselines."""
