# How much oversubscription of the spine can Mixtral 8x7B stand on 256 H100s, in four leaves of eight nodes?
# With ep 8 only gradients cross the spine. With ep 8 and tp 2 spread by pp 1, compare the two rows.
