class Scripted:
    """Raises or returns each step in turn, and repeats the last."""

    def __init__(self, *steps):
        self.steps = steps
        self.calls = 0

    def __call__(self):
        step = self.steps[min(self.calls, len(self.steps) - 1)]
        self.calls += 1
        if isinstance(step, type | BaseException):
            raise step
        return step

    async def later(self):
        return self()
