"""Loss terms, and the balancer that weights them."""
