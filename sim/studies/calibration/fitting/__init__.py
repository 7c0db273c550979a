"""Finding a cluster's keys from measured times. The modules, in the order in which the data meets them:

1. `series` groups the rows by operation and scale.
2. `search` tries the `choices` of wiring and algorithm. For each of them:
   - `parameters` lays out the figures to be solved for, and what is believed of them;
   - `paths` reduces a schedule to its kinds of step, and `terms` writes every row as a sum over those;
   - `solver` finds the figures.
3. `figures` turns the best fit into keys, and says which of them the data left open.
"""
