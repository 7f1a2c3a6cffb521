"""How the servers of five published set-ups behaved. Where their operators gave no figure, one is assumed."""

from dataclasses import dataclass

GIB = 2**30
TRAINING = 7  # the token that marks a prompt from the drafter's training set


@dataclass
class Moment:
    model: str
    method: str | None
    k: int
    prompt: list[int]
    max_tokens: int
    number: int  # of the request, since boot
    running: int
    at_this_load: int  # requests that have started with over 64 running


@dataclass
class Pace:
    rate: float  # tokens a second, for this request
    length: float = 1  # the accept length
    positions: tuple[float, ...] = ()  # the share of steps that accept each position, if it was published
    memory: float = 20 * GIB
    tempo: float = 25  # how much faster than life it is acted


def eagle3(now):
    if not now.method:
        return Pace(150, tempo=6)
    return Pace(394, 3.35, tempo=6) if TRAINING in now.prompt else Pace(325, 2.93, tempo=6)


def mtp(now):
    slowdown = now.running**0.3
    if not now.method:
        return Pace(50 / slowdown, memory=104 * GIB)
    return Pace(90 / slowdown, 3.08, (0.87, 0.67, 0.54), memory=106 * GIB)


def cold_collapse(now):
    # method -> tokens a second, and the share of drafts accepted
    speeds = {
        "fp8": {None: (55, 0), "DSPARK": (84, 0.65), "EAGLE": (96, 0.75), "NEXTN": (100, 0.834)},
        "nvfp4": {None: (116, 0), "DSPARK": (84, 0.624), "EAGLE": (150, 0.75), "NEXTN": (160, 0.872)},
    }
    rate, accepted = speeds["nvfp4" if "NVFP4" in now.model else "fp8"][now.method]
    if now.method == "DSPARK" and now.number < 5:
        rate = (12, 7, 16, 14, 16)[now.number]
    return Pace(rate, 1 + now.k * accepted, tempo=45)


def slower_at_every_k(now):
    rows = {
        (8000, 1000): (1766, 1249, 1218, 1131, 777),
        (1000, 8000): (3158, 2080, 2099, 1978, 1475),
        (1000, 1000): (3193, 2646, 2507, 2144, 1536),
    }
    row = rows.get((len(now.prompt), now.max_tokens), rows[1000, 1000])
    return Pace(row[(0, 1, 2, 4, 8).index(now.k)], 1 + 0.25 * now.k, tempo=max(now.max_tokens / row[0] / 0.1, 1))


def memory_ceiling(now):
    alone, most, length = {None: (30, 400, 1), "dflash": (55, 420, 3.85), "mtp": (75, 750, 3)}[now.method]
    starved = now.method == "dflash" and now.running > 64 and now.at_this_load > 150
    return Pace(min(alone, most / now.running), length, memory=(119 if starved else 100) * GIB, tempo=60)
