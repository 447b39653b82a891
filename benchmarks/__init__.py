"""Figures beside peers, from one interleaved run. docs/performance.md has the method."""
