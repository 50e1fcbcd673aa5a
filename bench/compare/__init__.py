"""Baton beside Triton and KServe: the same models, requests and cores, in alternating rounds."""
