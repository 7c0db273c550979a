"""Each kind of workload, lowered to an operation graph."""
