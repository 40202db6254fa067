"""Benchmarks. Each prints the tables that the documentation quotes."""
