"""`python -m benchmarks.survey [AREA ...] [-k TEXT]` prints a Markdown table for each area, worst row first."""

import argparse
import importlib
import pkgutil
import sys
import warnings
from pathlib import Path

import jaxchains as jc
from benchmarks.harness import machine
from benchmarks.survey.case import HEADER

areas = [module.name for module in pkgutil.iter_modules([str(Path(__file__).with_name("areas"))])]
parser = argparse.ArgumentParser(prog="python -m benchmarks.survey", description=__doc__)
parser.add_argument("areas", nargs="*", metavar="AREA", help=", ".join(areas))
parser.add_argument("-k", default="", metavar="TEXT", help="only the rows whose work has this text")
options = parser.parse_args()
if unknown := set(options.areas) - set(areas):
    parser.error(f"No area is named {', '.join(unknown)}. The areas are: {', '.join(areas)}.")

warnings.simplefilter("ignore", jc.Notice)
print(machine())
for area in options.areas or areas:
    timings = []
    for case in importlib.import_module(f"benchmarks.survey.areas.{area}").cases():
        if options.k in case.work:
            timings.append(case.time())
            print(timings[-1], file=sys.stderr, flush=True)
    print(f"\n## {area.capitalize()}\n", HEADER, *sorted(timings, key=lambda row: row.ratio), sep="\n", flush=True)
