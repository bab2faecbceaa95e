"""Agent CLIs as entries of a chain: `caller` runs one, `claude` and `codex` know each one's dialect."""
