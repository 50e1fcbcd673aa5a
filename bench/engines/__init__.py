"""Heavy models on each engine and precision, beside Triton, with the agreement of the answers."""
