"""`headway.step`: functions whose results outlast the attempt that called them.

A plain step is committed to the log by the process that runs it (`plain`). One with an effect asks the
coordinator before it runs (`effects`). Both are written once, as `flows`, for sync and async callers.
"""
