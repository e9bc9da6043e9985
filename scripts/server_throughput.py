"""Runs inside a release: the patched server's throughput over stock's, in interleaved rounds."""

import math
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from stopgap_harness.kit import Server
from stopgap_harness.kit.http.client import ROUTES
from stopgap_harness.served_model.folder import write_model
from stopgap_harness.served_model.script import Cue
from stopgap_harness.wire.settings import ServerSettings

ROUNDS = 200
AT_ONCE = 4
REQUESTS = 8
TOKENS = 64


def seconds_for_a_round(server: Server) -> float:
    def send(number: int) -> None:
        stop = {"stop": "\nUser:"} if number >= REQUESTS // 2 else {}
        route = ROUTES[number % len(ROUTES)]
        fields = route.body(server.prompt(Cue.OPENS_THINKING)) | {"max_tokens": TOKENS, **stop}
        if refused := server.refusal(route, fields):
            raise refused

    began = time.perf_counter()
    with ThreadPoolExecutor(AT_ONCE) as pool:
        list(pool.map(send, range(REQUESTS)))
    return time.perf_counter() - began


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        model = write_model(Path(folder))
        stock, patched = (Server(ServerSettings(patched=each), model) for each in (False, True))
        try:
            log_ratios = []
            for server in (stock, patched):
                server.make_ready()
                seconds_for_a_round(server)
            for number in range(ROUNDS):
                order = (stock, patched) if number % 2 else (patched, stock)
                seconds = {server: seconds_for_a_round(server) for server in order}
                log_ratios.append(math.log(seconds[stock] / seconds[patched]))
        finally:
            stock.close()
            patched.close()
    mean, margin = statistics.mean(log_ratios), 2 * statistics.stdev(log_ratios) / ROUNDS**0.5
    low, ratio, high = (math.exp(mean + side * margin) for side in (-1, 0, 1))
    print(f"server throughput, patched / stock: {ratio:.3f} ({low:.3f} to {high:.3f})")


if __name__ == "__main__":
    main()
