"""Sweeps over models, truths, learners and seeds."""
