"""What native engines share: templates and tokens in; sampling, reasoning and tool calls out."""
