"""The records of a forecast: a question and its kind, beliefs, trials, the run and its final answer."""
