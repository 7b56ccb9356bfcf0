"""A seeded, structure-aware fuzzer for all that reads users' files: `python -m tests.fuzz`."""
