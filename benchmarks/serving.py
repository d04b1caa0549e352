"""Measures `t5keras serve` beside CTranslate2 behind the same framework, on loopback.

    python benchmarks/serving.py --data-dir DATA                 # throughput and latency, 1 and 16 clients
    python benchmarks/serving.py --data-dir DATA --soak 10       # so many minutes of mixed load

Each client sends its next request when it has its reply, and shares the cores with the server. The soak's
exit status is 1 for any 5xx, any lost or changed reply, or memory that grows.
"""

import argparse
import concurrent.futures
import itertools
import json
import operator
import pathlib
import statistics
import sys
import tempfile
import threading
import time
from typing import NamedTuple

import psutil
from peers.inputs import read_pairs
from peers.models import CT2, Models

sys.path.append(str(pathlib.Path(__file__).parents[1]))
from tests.serving import load

MOST_GROWTH = 1.05  # From the second quarter of a soak to its last.
CLIENTS, TARGET = 16, 4  # So many clients should get so many times the throughput of one.


class Run(NamedTuple):
    seconds: float
    latencies: list[float]
    outputs: list[str]


def timed(server: load.Server, texts: list[str], clients: int) -> Run:
    def one(text: str) -> tuple[float, str]:
        start = time.perf_counter()
        (output,) = load.texts_of(server.ask("/v1/completions", {"prompt": text})[1])
        return time.perf_counter() - start, output

    start = time.perf_counter()
    with concurrent.futures.ThreadPoolExecutor(clients) as pool:
        latencies, outputs = zip(*pool.map(one, texts), strict=True)
    return Run(time.perf_counter() - start, list(latencies), list(outputs))


def one_round(server: load.Server, texts: list[str]) -> dict[int, Run]:
    """The one client sends half of the texts before the many and half after, as a machine's speed drifts."""
    before = timed(server, texts[: len(texts) // 2], 1)
    together = timed(server, texts, CLIENTS)
    after = timed(server, texts[len(texts) // 2 :], 1)
    return {1: Run(*map(operator.add, before, after)), CLIENTS: together}


def compare(args: argparse.Namespace, texts: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        converted = Models(args.model, psutil.cpu_count() or 1, args.keep or pathlib.Path(folder)).path(CT2)
        peer = (str(pathlib.Path(__file__).parent / "peers/ctranslate2_server.py"),)
        with (
            load.Server("--model", args.model) as ours,
            load.Server("--model", converted, "--workers", args.peer_workers, command=peer) as theirs,
        ):
            servers = {"t5keras": ours, "CTranslate2": theirs}
            for server in servers.values():
                timed(server, texts[-2:], 2)
            rounds = [
                {name: one_round(server, texts[: args.requests]) for name, server in servers.items()}
                for _ in range(args.rounds)
            ]
    print("| Server | Clients | Requests a second | Times one client | Median, ms | 99th, ms | Same text |")
    print("|---" * 7 + "|")
    expected = rounds[0]["t5keras"][1].outputs
    for name, clients in itertools.product(servers, (1, CLIENTS)):
        runs = [each[name][clients] for each in rounds]
        gains = [each[name][1].seconds / each[name][clients].seconds for each in rounds]
        cuts = statistics.quantiles([x for run in runs for x in run.latencies], n=100, method="inclusive")
        cells = [
            f"{statistics.median(len(expected) / run.seconds for run in runs):.1f}",
            f"{statistics.median(gains):.2f} ({min(gains):.2f} to {max(gains):.2f})" if clients > 1 else "",
            *(f"{1000 * cuts[index]:,.0f}" for index in (49, 98)),
            f"{min(sum(map(str.__eq__, run.outputs, expected)) for run in runs)} of {len(expected)}",
        ]
        print(f"| {name} | {clients} | {' | '.join(cells)} |")
    print(f"The target for t5keras is {TARGET} times one client.")


def soak(args: argparse.Namespace, texts: list[str]) -> bool:
    with open(args.data_dir / "cnn_dailymail/validation.jsonl", encoding="utf-8") as file:
        article = f"summarize: {json.loads(file.readline())['article']}"
    requests = load.requests_for([*texts[:9], article], ["Ja", "Nein", "Das ist gut"], max_tokens=48)
    with load.Server("--model", args.model) as server:
        process, megabytes, is_over = psutil.Process(server.process.pid), [], threading.Event()

        def watch() -> None:
            while not is_over.wait(1):
                megabytes.append(process.memory_info().rss / 1e6)

        def goes_on(_: int) -> bool:
            if is_first.acquire(blocking=False):  # The clock starts once each request has been asked alone.
                threading.Thread(target=watch, daemon=True).start()
            return len(megabytes) < 60 * args.soak

        is_first = threading.Lock()
        outcomes = load.mixed_load(server, requests, goes_on)
        is_over.set()
        server.wait_for("t5keras_queue_inputs", 0)
        failures, log = (
            server.ask("/metrics")[1].count('status="5'),
            server.log().partition("/docs\n")[2].splitlines(),
        )
    size = len(megabytes) // 4
    quarters = [statistics.median(megabytes[index * size :][:size]) for index in range(4)]
    print(f"{dict(outcomes)}. Kinds of 5xx: {failures}. Lines in the log: {len(log)}.")
    print(f"Median MB in each quarter: {list(map(round, quarters))}. Peak: {max(megabytes):.0f}.")
    is_flat = quarters[3] <= MOST_GROWTH * quarters[1]
    return outcomes.keys() == {"right", "refused", "dropped"} and not failures and is_flat


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("--data-dir", type=pathlib.Path, default="../shared/data", help="has wmt/ and cnn_dailymail/")
    add("--model", default="t5-small")
    add("--requests", type=int, default=300, help="in a round, for each number of clients")
    add("--rounds", type=int, default=3)
    add("--peer-workers", type=int, default=1, help="CTranslate2's, which divide the cores among them")
    add("--soak", type=float, metavar="MINUTES")
    add("--keep", type=pathlib.Path, metavar="DIR", help="holds CTranslate2's model for later runs")
    args = parser.parse_args()
    texts = [source for source, _ in read_pairs(args.data_dir / "wmt")]
    if args.soak:
        return 0 if soak(args, texts) else 1
    compare(args, texts)
    return 0


if __name__ == "__main__":
    sys.exit(main())
