"""Searching, training and judging the retriever and the recommenders."""
