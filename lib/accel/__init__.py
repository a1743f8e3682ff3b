"""Speed-ups for a CPU, applied to a network from outside. Each gives the plain result to within rounding."""
