"""Learners and epoch rules: pure functions over an explicit state."""
