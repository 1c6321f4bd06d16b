# A Metaculus bot. It does nothing until the secret METACULUS_TOKEN is set: see docs/metaculus.md.
name: Metaculus bot

on:
  schedule:
    - cron: "7,27,47 * * * *"
  workflow_dispatch:

permissions:
  contents: read

# The schedule is often hours late, so a job makes passes for hours while the next start waits its turn.
concurrency:
  group: metaculus-bot
  cancel-in-progress: false

jobs:
  forecast:
    runs-on: ubuntu-latest
    timeout-minutes: 360
    env:
      ENABLED: ${{ secrets.METACULUS_TOKEN != '' }}
      LLMFORECAST_HOME: bot-home
      LLMFORECAST_CONFIG: ${{ github.workspace }}/llmforecast.toml
    steps:
      - if: env.ENABLED == 'true'
        uses: actions/checkout@v5
        with:
          persist-credentials: false
      - if: env.ENABLED == 'true'
        uses: astral-sh/setup-uv@v7
      - if: env.ENABLED == 'true'
        uses: actions/cache/restore@v5
        with:
          path: bot-home
          key: bot-home-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: bot-home-
      - name: Forecast and post
        if: env.ENABLED == 'true'
        timeout-minutes: 345
        env:
          TOURNAMENT: ${{ vars.METACULUS_TOURNAMENT || 'minibench' }}
          RUN_FOR: ${{ vars.RUN_FOR || '330m' }}
          LLMFORECAST_MONTHLY_BUDGET: ${{ vars.MONTHLY_BUDGET }}
          LLMFORECAST_MAX_COST: ${{ vars.MAX_COST }}
          LLMFORECAST_SEARCH: ${{ vars.SEARCH }}
          METACULUS_TOKEN: ${{ secrets.METACULUS_TOKEN }}
          GEMINI_API_KEY: ${{ secrets.GEMINI_API_KEY }}
          DEEPSEEK_API_KEY: ${{ secrets.DEEPSEEK_API_KEY }}
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
          OPENROUTER_API_KEY: ${{ secrets.OPENROUTER_API_KEY }}
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          BRAVE_API_KEY: ${{ secrets.BRAVE_API_KEY }}
          TAVILY_API_KEY: ${{ secrets.TAVILY_API_KEY }}
          EXA_API_KEY: ${{ secrets.EXA_API_KEY }}
          ASKNEWS_API_KEY: ${{ secrets.ASKNEWS_API_KEY }}
        run: |
          is_set() { sed '/^\s*\[/q' "$LLMFORECAST_CONFIG" 2>/dev/null | grep -qE "^[^#=]*$1[^=]*="; }
          is_set 'monthly[_-]budget' || : "${LLMFORECAST_MONTHLY_BUDGET:=100}"
          is_set 'max[_-]cost' || : "${LLMFORECAST_MAX_COST:=20}"
          export LLMFORECAST_MONTHLY_BUDGET LLMFORECAST_MAX_COST
          uv run --no-dev llmforecast metaculus run --publish --tournament "$TOURNAMENT" --for "$RUN_FOR"
      - name: Record what has settled
        if: ${{ !cancelled() && env.ENABLED == 'true' }}
        timeout-minutes: 10
        env:
          METACULUS_TOKEN: ${{ secrets.METACULUS_TOKEN }}
        run: uv run --no-dev llmforecast resolve
      - name: Keep the runs and the record of spending for the next job
        if: always() && env.ENABLED == 'true'
        uses: actions/cache/save@v5
        with:
          path: bot-home
          key: bot-home-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Offer the runs for download
        if: always() && env.ENABLED == 'true' && github.event_name == 'workflow_dispatch'
        uses: actions/upload-artifact@v6
        with:
          name: runs
          path: bot-home/runs
          if-no-files-found: ignore
