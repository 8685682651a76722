"""What to do under a posterior: losses, the recommended policy and exploration."""
