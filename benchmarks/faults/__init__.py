"""One table of faults, met by Headway and its peers. Every cell is observed."""
