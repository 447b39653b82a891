"""Text handling that native engines share: templates in, reasoning and tool calls out."""
