"""How long it takes to prepare recordings and compute the quick recipe's features, from a cold start.

usage: python benchmarks/preparation.py RECORDINGS NEW_DATASET
"""

import json
import os
import sys
import time

import menura
from menura.core.local_host import LocalHost
from menura.training.planning import make_plan
from menura.training.recipe import build_recipe
from menura.training.settings import Request


def main(recordings: str, folder: str) -> None:
    started, host = time.perf_counter(), LocalHost("cpu")
    dataset = menura.prepare(recordings, folder)
    prepared = time.perf_counter() - started
    build_recipe(host, dataset, make_plan(host, dataset, Request.of({"recipe": "quick"}))).load_data(dry_run=False)
    print(json.dumps({"prepare": prepared, "wall": time.perf_counter() - started, "user": os.times().user}))


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 3 and not os.path.lexists(sys.argv[2]) else sys.exit(__doc__)
