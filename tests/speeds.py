"""Builds timed evidence."""

import random

from evidence import DRAFTED, reply, traffic

from specconform._evidence.traffic import SpecDecodeCounts
from specconform.checks.speedup.evidence import Speeds, SpeedSample


def speeds(rate, requests=12, concurrency=1, jitter=0.01, drafts=DRAFTED, **fields):
    """Prompts differ fivefold in cost, as much on one server as on another."""
    costs, luck = random.Random(0), random.Random(rate)
    replies = []
    for index in range(requests):
        seconds = 64 / rate * costs.uniform(1, 5) * luck.gauss(1, jitter)
        clocks = {"seconds": seconds, "first_token": 0, "last_token": seconds, "chunks": 20}
        replies.append(reply(f"p{index}", started=10 * (index // concurrency), **clocks))
    rounds = (traffic(replies, concurrency, drafts, **fields),)
    return Speeds(samples=(SpeedSample(workload="code", concurrency=concurrency, rounds=rounds),))


def plain(rate=100, **options):
    return speeds(rate, **{"drafts": SpecDecodeCounts()} | options)
