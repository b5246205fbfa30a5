"""Routes through a network, and the searches for the best one."""
