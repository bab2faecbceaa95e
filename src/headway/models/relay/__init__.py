"""The relay carries a provider's own request and reply. A program's request enters at `relay.Relay`."""
