"""Training iterations against published times, and the search for a layout."""
