"""What an MDP is apart from its numbers: states, actions, their labels, successors and the criterion."""
