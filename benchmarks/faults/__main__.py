import sys

from benchmarks.faults.table import main

main(sys.argv[1:])
