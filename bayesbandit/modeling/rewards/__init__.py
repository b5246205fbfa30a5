"""Expected rewards, and the scores that stand for them."""
