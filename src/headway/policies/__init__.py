"""The core's rules around plain calls, one file a policy. They need no pipeline."""
