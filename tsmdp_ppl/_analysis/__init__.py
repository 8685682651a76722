"""What a log or a run says: posteriors, decisions, model checks and comparisons."""
