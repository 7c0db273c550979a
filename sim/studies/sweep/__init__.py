"""Running many points: in this process, in worker processes or on Dask, with nothing lost on the way."""
