"""What runs a learner."""
