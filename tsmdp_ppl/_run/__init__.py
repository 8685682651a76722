"""Running a learner: against a simulated environment, or as a live agent."""
