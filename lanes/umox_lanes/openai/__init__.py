"""The `openai` engine: a server on this host's loopback that speaks Chat Completions."""
