"""Reading logs of real systems into transition counts."""
