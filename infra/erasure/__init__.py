"""Forgetting users: the register of them, their erasure from what a workspace keeps, and keeping them out."""
