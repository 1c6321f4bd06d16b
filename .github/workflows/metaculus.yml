# A Metaculus bot. It does nothing until the secret METACULUS_TOKEN is set: see docs/metaculus.md.
name: Metaculus bot

on:
  schedule:
    - cron: "7,27,47 * * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: metaculus-bot
  cancel-in-progress: false

jobs:
  forecast:
    runs-on: ubuntu-latest
    timeout-minutes: 55
    env:
      ENABLED: ${{ secrets.METACULUS_TOKEN != '' }}
      LLMFORECAST_HOME: bot-home
    steps:
      - if: env.ENABLED == 'true'
        uses: actions/checkout@v4
        with:
          persist-credentials: false
      - if: env.ENABLED == 'true'
        uses: astral-sh/setup-uv@v6
      - if: env.ENABLED == 'true'
        uses: actions/cache/restore@v4
        with:
          path: bot-home
          key: bot-home-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: bot-home-
      - name: Forecast and post
        if: env.ENABLED == 'true'
        timeout-minutes: 45
        env:
          TOURNAMENT: ${{ vars.METACULUS_TOURNAMENT || 'minibench' }}
          MAX_COST: ${{ vars.MAX_COST || '5' }}
          SEARCH: ${{ vars.SEARCH }}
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
        run: >-
          uv run --no-dev llmforecast metaculus run --publish
          --tournament "$TOURNAMENT" --max-cost "$MAX_COST" ${SEARCH:+--search "$SEARCH"}
      - name: Keep the runs for the next pass
        if: always() && env.ENABLED == 'true'
        uses: actions/cache/save@v4
        with:
          path: bot-home
          key: bot-home-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Offer the runs for download
        if: always() && env.ENABLED == 'true' && github.event_name == 'workflow_dispatch'
        uses: actions/upload-artifact@v4
        with:
          name: runs
          path: bot-home/runs
          if-no-files-found: ignore
