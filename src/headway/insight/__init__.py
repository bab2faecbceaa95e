"""SLIs, simulation, advice and drills."""
