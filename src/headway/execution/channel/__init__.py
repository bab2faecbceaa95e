"""Carries requests from the code of a running attempt to its run's coordinator, and the replies back.

The process that carries out the attempt has an `endpoint` for it. Code in that process calls the endpoint
directly, and any other reaches it through the `listener`'s socket. `client` hides the difference.
"""
