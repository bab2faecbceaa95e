"""This package is the relay's front for `govern`: an HTTP transport inside an SDK's own client."""
