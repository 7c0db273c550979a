"""One data-parallel step: gradient profiles, the rules that bucket them, and the operations that result."""
