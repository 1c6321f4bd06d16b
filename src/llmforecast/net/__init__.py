"""The one place for retries, pacing, deadlines, connections and the reading of loose JSON."""
