"""Made-up pairs of an approved run and a new one."""

import random
import tomllib
from pathlib import Path

from evidence import arms, reply, server, traffic
from harness import toy_matrix

from specconform._evidence.run import Gpu, Hardware
from specconform._evidence.traffic import SpecDecodeCounts, total
from specconform._evidence.verdict import Finding, Result
from specconform._matrix.checks import installed_checks
from specconform._matrix.matrix import Matrix
from specconform.checks._shared.comparison import CaseInRun, by_test
from specconform.checks.acceptance.evidence import Acceptance, AcceptanceSample
from specconform.checks.regression.judge import BothRuns, no_worse
from specconform.checks.regression.settings import RegressionSettings
from specconform.checks.speedup.evidence import Speeds, SpeedSample

TRIALS = 200


def matrix(device="gpu", **options):
    text = toy_matrix(device=device, checks=installed_checks(), **options)
    return Matrix.restore(Path("m.toml"), tomllib.loads(text))


def machine(gpu="H100", uuid="a", driver="580"):
    return Hardware(cpu="Xeon", cores=8, memory=1, gpus=(Gpu(index=0, uuid=uuid, name=gpu),), driver=driver)


MATRIX = matrix()


def finding(code, count=1, of=100, **fields):
    return Finding(code=code, summary=code, count=count, of=of, **fields)


def result(check, verdict="pass", summary="", level="gate", **fields):
    fields.setdefault("findings", (finding("crash"),) if verdict == "fail" else ())
    load = {"workload": "code", "concurrency": 1} if check in ("acceptance", "speedup") else {}
    return Result(case="toy-m-good-k3", check=check, verdict=verdict, summary=summary, level=level, **load | fields)


def side(*results, matrix=MATRIX, hardware=None, record=None, **evidence):
    (case,) = matrix.cases.values()
    return CaseInRun("monday", matrix, case, record or server(), hardware or machine(), by_test(results), evidence)


def compare(old, new, narrowed=False, **limits):
    return no_worse(BothRuns(old, new, RegressionSettings(**limits), narrowed))


def accepting(counts, together=1, own_counts=True, prefix="p", text=(), verdict="pass", **rest):
    """`counts` has the drafts of each request. `text` is every reply's, or a list with one for each."""
    texts = text if isinstance(text, list) else [text] * len(counts)
    replies = [
        reply(f"{prefix}{i}", count=128, tokens=texts[i], drafts=d if own_counts else None)
        for i, d in enumerate(counts)
    ]
    starts = range(0, len(counts), together)
    waves = [traffic(replies[i : i + together], together, total(counts[i : i + together])) for i in starts]
    evidence = Acceptance(samples=(AcceptanceSample(workload="code", concurrency=1, waves=tuple(waves)),))
    return side(result("acceptance", verdict, metrics={"requests": 1}), acceptance=arms(evidence), **rest)


def drafts_of(length, share_of_steps=1):
    steps = round(128 / length * share_of_steps)
    return SpecDecodeCounts(steps=steps, proposed=4 * steps, accepted=round(steps * (length - 1)))


def lengths(luck, requests, scale=1.0):
    """Prompts differ threefold, and each run gets other text for a prompt: 7% noise, as 50 steps of k = 4 have."""
    return [drafts_of((1.5 + 0.3 * (7 * i % 10)) * scale * luck.gauss(1, 0.07)) for i in range(requests)]


def timed(luck, requests, slowdown=1.0, noise=0.08, machine_pace=1.0, **rest):
    def arm(pace):
        replies = [
            reply(f"p{i}", seconds=pace * machine_pace * (1 + i % 3) * luck.lognormvariate(0, noise))
            for i in range(requests)
        ]
        return Speeds(samples=(SpeedSample(workload="code", concurrency=1, rounds=(traffic(replies),)),))

    return side(result("speedup", metrics={"speedup": 2.0}), speedup=arms(arm(0.5 * slowdown), arm(1)), **rest)


def reds(make_pair):
    luck = random.Random(1)
    return sum(compare(*make_pair(luck)).verdict != "pass" for _ in range(TRIALS))


def on_three_loads(*slowdowns):
    def arm(paces):
        rounds = [(traffic(reply(f"p{i}", seconds=pace) for i in range(16)),) for pace in paces]
        return Speeds(
            samples=tuple(SpeedSample(workload=n, concurrency=1, rounds=r) for n, r in zip(names, rounds, strict=True))
        )

    names = "chat", "code", "tools"
    results = (result("speedup", workload=name, metrics={"speedup": 2.0}) for name in names)
    return side(*results, speedup=arms(arm([0.5 * each for each in slowdowns]), arm([1] * 3)))


def failing(*findings, check="identity", **fields):
    return side(result(check, "fail", findings=findings, **fields))
