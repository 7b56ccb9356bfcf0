"""Regression suites and their goldens. Nothing is imported here: pytest loads this package at every start."""
