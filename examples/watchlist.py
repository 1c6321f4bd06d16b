"""Keep a list of questions up to date, and print what moved.

Schedule it, as with this line for cron, which mails what it prints:

    0 7 * * MON  /path/to/python /path/to/watchlist.py /path/to/watchlist.csv
"""

import sys
from pathlib import Path

from llmforecast import Client

watchlist = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_suffix(".csv")
client = Client(max_cost=5)  # the home and keys are those of `llmforecast init`, wherever cron starts

client.resolve_markets()
known = {run.id for run in client.runs() if run.status == "complete"}
runs = client.update(watchlist, older_than="6d")
for run in runs:
    if run.id not in known and run.follows and run.follows.moved:
        print(f"{run.question}\n  {run.follows.reason}")
    for warning in run.warnings:
        print(f"Warning: {run.question} {warning}", file=sys.stderr)
print(client.report(changes="7d"))
sys.exit(any("is unfinished" in warning for run in runs for warning in run.warnings))
