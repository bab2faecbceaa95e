"""Fallback chains over the official SDKs and agent CLIs, with prices and spend caps."""
