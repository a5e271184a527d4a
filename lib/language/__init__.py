"""Semantic IDs in a language model: what it learns from, and how it is held to real items."""
