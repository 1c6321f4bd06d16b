# %% [markdown]
# # From a table of questions to a score
# Open this in Jupyter or VS Code, which read `# %%` as a cell, or run it as a script.
# It needs pandas, and a model's key: `llmforecast init` sets one up.

# %%
from datetime import date

import pandas as pd

from llmforecast import Client

year = date.today().year + 1  # noqa: DTZ011
client = Client("forecasts", trials="auto", max_cost=5, on_event=print)

# %% One forecast. As the last line of a cell, `run` shows its briefing.
run = client.forecast(f"Will the Fed cut rates in {year}?", prior=0.6)
print(run.final.probability, run.usage.cost_usd, run.warnings)

# %% Many. Run this again after an interruption, and it pays only for what is missing.
questions = pd.DataFrame(
    {
        "question": [f"Will the ECB cut rates in {year}?", f"Will the Bank of Japan raise rates in {year}?"],
        "closes_at": pd.to_datetime([f"{year}-12-31"] * 2),
        "category": "rates",
    }
)
runs = client.forecast_many(questions)
table = pd.DataFrame(runs.rows())
print(table[["question", "final_answer", "status", "cost_usd"]])

# %% When an answer is known, record it. "open" takes it back, as this one is made up.
client.resolve(run, "yes")
if raw := client.score().raw:
    print(raw.scores.brier)
print(client.report())
client.resolve(run, "open")
