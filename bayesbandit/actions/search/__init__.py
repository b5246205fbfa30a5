"""Ways to find the best action where the reward is no sum of scores."""
