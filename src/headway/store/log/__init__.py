"""Each unit's append-only log of model calls and steps.

`writer` appends entries, `rows` lists them, `contents` reads what they hold, and `lookup` finds those of
earlier attempts by identity.
"""
