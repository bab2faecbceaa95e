"""The web side of `serve`. Pages only read; whatever they change goes through the JSON API."""
