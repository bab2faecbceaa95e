"""`python -m benchmarks [NAME]...` runs the named benchmarks, or all, in the peers' environment."""

import argparse
import subprocess
import sys
import time

from benchmarks.environment import PYTHON, ROOT, install, keep_to_this_machine
from benchmarks.page import PAGE, record


def available():
    """A benchmark is a module that runs as a script, or a package that does. `runs` is the headline."""
    folder = ROOT / "benchmarks"
    modules = {path.stem for path in folder.glob("[!_]*.py") if '== "__main__"' in path.read_text()}
    packages = {path.parent.name for path in folder.glob("*/__main__.py")}
    return sorted((modules | packages) - {"machine", "contestants"}, key=lambda name: (name != "runs", name))


def succeeds(name, recording):
    print(f"\n==== {name} ====", flush=True)
    began, output = time.monotonic(), ""
    command = [PYTHON, "-u", "-m", f"benchmarks.{name}"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            output += line
    ending = f"FAILED with exit code {process.returncode} after" if process.returncode else "took"
    print(f"\n({name} {ending} {time.monotonic() - began:.0f} s)", flush=True)
    if process.returncode:
        return False
    if recording and not record(name, output):
        print(f"Not recorded: {PAGE.name} has no text block under <!-- {name} -->.", flush=True)
        return False
    return True


def main():
    known = available()
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    parser.add_argument("--record", action="store_true", help=f"write the figures into docs/{PAGE.name}")
    options = parser.parse_args()
    names = options.names or known
    if unknown := [name for name in names if name not in known]:
        parser.error(f"there is no benchmark {unknown[0]!r}. Choose from: {', '.join(known)}")
    try:
        install()
    except subprocess.CalledProcessError:
        sys.exit("The peers could not be installed; the cause is above. Nothing was measured.")
    keep_to_this_machine()
    if failed := [name for name in ("machine", *names) if not succeeds(name, options.record)]:
        sys.exit(f'Failed: {", ".join(failed)}. Run again with: make bench BENCH="{" ".join(failed)}"')


if __name__ == "__main__":
    main()
