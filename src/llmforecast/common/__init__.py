"""Plumbing that knows nothing of forecasting: errors, text, time, field types, usage and asyncio helpers."""
