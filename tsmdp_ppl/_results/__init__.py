"""The results of runs as tables, summaries and comparisons."""
