"""Posterior draws from transition counts."""
