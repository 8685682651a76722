"""One known MDP, a NumPyro model read as a family of them, and the data that it learns from."""
