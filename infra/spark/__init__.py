"""Spark: the session, tables, and running plain functions on executors."""
