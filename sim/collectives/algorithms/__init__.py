"""The algorithms over a whole group, which `ALGORITHMS` in `sim.collectives.algorithm` registers."""
