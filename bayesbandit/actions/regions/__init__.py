"""The points of a cvxpy set, and the solvers for the best one."""
