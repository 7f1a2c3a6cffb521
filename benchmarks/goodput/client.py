"""One arrival rate, sent and judged as the check does it. Prints the goodput."""

import sys
import tempfile
from pathlib import Path

from benchmarks.load_client.ours import requests_of, session_on
from benchmarks.load_client.server import PROMPT_TOKENS
from specconform.checks.goodput.attainment import Attainment
from specconform.checks.goodput.evidence import RateSample
from specconform.checks.goodput.probe import MOST_IN_FLIGHT
from specconform.checks.goodput.search import arrivals
from specconform.checks.goodput.settings import Slo


def schedule(rate: float, count: int) -> list[float]:
    return arrivals(0, "paced", rate, count)


def main(url: str, rate: float, count: int, tokens: int, slo: Slo) -> None:
    with tempfile.TemporaryDirectory() as folder:
        session, requests = session_on(url, Path(folder)), requests_of(count, PROMPT_TOKENS, tokens)
        sent = session.attempt(requests, MOST_IN_FLIGHT, arrivals=schedule(rate, count))
    if sent.fault:
        sys.exit(sent.fault.message)
    print(Attainment.of(RateSample(rate=rate, traffic=sent.traffic), slo).goodput)


if __name__ == "__main__":
    address, *numbers = sys.argv[1:]
    main(address, float(numbers[0]), int(numbers[1]), int(numbers[2]), Slo(*map(float, numbers[3:])))
