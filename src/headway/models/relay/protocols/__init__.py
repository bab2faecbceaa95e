"""Each module here reads the replies of one protocol. None writes or translates one."""
