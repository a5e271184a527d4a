"""The release policy, as pure functions from figures to findings, and from findings to a decision."""
