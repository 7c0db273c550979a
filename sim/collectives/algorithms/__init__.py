"""The algorithms over a whole group, a file each. `sim.collectives.build` lists them."""
