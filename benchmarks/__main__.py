"""`python -m benchmarks [NAME]...` runs the named benchmarks, or all, in the peers' environment."""

import argparse
import subprocess
import sys
import time

from benchmarks.environment import PYTHON, ROOT, install, keep_to_this_machine


def available():
    """A benchmark is a module that runs as a script, or a package that does. `runs` is the headline."""
    folder = ROOT / "benchmarks"
    modules = {path.stem for path in folder.glob("[!_]*.py") if '== "__main__"' in path.read_text()}
    packages = {path.parent.name for path in folder.glob("*/__main__.py")}
    return sorted((modules | packages) - {"machine", "contestants"}, key=lambda name: (name != "runs", name))


def succeeds(name):
    print(f"\n==== {name} ====", flush=True)
    began = time.monotonic()
    code = subprocess.run([PYTHON, "-m", f"benchmarks.{name}"], cwd=ROOT).returncode
    ending = f"FAILED with exit code {code} after" if code else "took"
    print(f"\n({name} {ending} {time.monotonic() - began:.0f} s)", flush=True)
    return code == 0


def main():
    known = available()
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    names = parser.parse_args().names or known
    if unknown := [name for name in names if name not in known]:
        parser.error(f"there is no benchmark {unknown[0]!r}. Choose from: {', '.join(known)}")
    try:
        install()
    except subprocess.CalledProcessError:
        sys.exit("The peers could not be installed; the cause is above. Nothing was measured.")
    keep_to_this_machine()
    if failed := [name for name in ("machine", *names) if not succeeds(name)]:
        sys.exit(f'Failed: {", ".join(failed)}. Run again with: make bench BENCH="{" ".join(failed)}"')


if __name__ == "__main__":
    main()
