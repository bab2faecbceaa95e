import sys

from benchmarks.untuned import main

main(sys.argv[1:])
