"""Watched questions: keeping their forecasts up to date, and saying what moved."""
