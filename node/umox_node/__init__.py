"""Lanes in other processes and on other hosts: transport, trust and supervision."""
