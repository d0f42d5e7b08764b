"""Dense linear and convex quadratic programs, by one primal-dual interior-point method."""
