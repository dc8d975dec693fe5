"""Measures one peer on one workload, and prints a line of JSON."""

import argparse
import atexit
import json
import os
import sys
from importlib import import_module
from shutil import rmtree
from tempfile import mkdtemp
from time import monotonic

TARGET = 475
PEERS = "pufferlib", "rejax", "rllib", "rllib_games", "rltools", "sample_factory", "sb3", "sbx", "torchrl"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("workload", help=f"a name in workloads/, or `target` to train until the return is {TARGET}")
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=15)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    os.chdir(scratch := mkdtemp())  # some peers write where they run
    atexit.register(rmtree, scratch)
    advance = import_module(f"benchmarks.peers.on_{args.peer}").build(args.workload, args.workers, args.seed)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(args.threads)
    if args.workload == "target":
        deadline = monotonic() + args.seconds
        while not (reached := (advance()[1] or 0) >= TARGET) and monotonic() < deadline:
            pass
        print(json.dumps({"reached": bool(reached)}))
        return
    while not advance()[0]:
        pass
    first = last = advance()[0]
    started = monotonic()
    while monotonic() - started < args.seconds or last == first:
        last = advance()[0]
    print(json.dumps({"envStepsPerSecond": (last - first) / (monotonic() - started)}))


if __name__ == "__main__":
    main()
