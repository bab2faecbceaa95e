"""Pure rules: no clock, randomness, I/O or asyncio. An import check in CI keeps it so."""
