"""What a log says: the posterior, the decisions that follow from it, and whether the model fits."""
