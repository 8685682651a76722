"""A model written as one step, turned into the tables of the sites "J" and "reward"."""
