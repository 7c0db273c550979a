"""OmniPipe's arithmetic and the other slicing policies, as pure functions."""
