"""One attempt, for every real engine: keeper, commands, Python workers, gates."""
