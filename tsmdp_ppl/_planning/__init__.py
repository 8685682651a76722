"""Average-reward optimal policies."""
