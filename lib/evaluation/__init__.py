"""Ranking metrics, and the test that compares two models."""
