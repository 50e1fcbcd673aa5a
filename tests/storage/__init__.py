"""Storage: one suite over every kind of store, and the faults that stores have."""
