"""Records and judges one case, with no pytest. Run: python record_and_judge.py [CHECK...]"""

import sys
from pathlib import Path

import specconform

runner = specconform.Runner(Path(__file__).with_name("specconform.toml"), out="reports/script")
runner.record(cases=["llamacpp-q8-ngram-k4"], checks=sys.argv[1:] or ["identity", "acceptance"])
verdict = runner.judge()

for result in verdict.results:
    print(f"{result.check}: {result.verdict}: {result.summary}")
    for finding in result.findings:
        print(f"  {finding.code} in {finding.count} of {finding.of}")
print(f"{verdict.verdict}: {verdict.summary}")
sys.exit(0 if verdict.verdict == "pass" else 1)
