"""The endpoint: parses a request, routes it, and relays one lane's answer."""
