"""Forecasting jobs: which saved run each goes on with, under which settings, and the one runner of them."""
