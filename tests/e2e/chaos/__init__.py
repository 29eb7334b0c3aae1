"""The parts of test_chaos.py: what goes wrong, who calls meanwhile, and the checker."""
