"""The gateway is the relay's front for programs that nobody edits: an HTTP server on loopback."""
