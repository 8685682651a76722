"""The bottom layer: errors, precision, input checks, one known MDP and its Markov chains."""
