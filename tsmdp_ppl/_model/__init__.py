"""A NumPyro model, read as a family of MDPs."""
