"""A seeded, structure-aware fuzzer for everything that reads users' files. Run it as `python -m tests.fuzz`."""
