"""Python stages: in a warm worker under a keeper, or as a task of the runner."""
