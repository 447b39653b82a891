"""Processes, models and scripted engines that tests and benchmarks share."""
