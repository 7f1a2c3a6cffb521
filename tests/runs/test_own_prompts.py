import csv

from harness import TOY, toy_matrix

WORKLOADS = """
[workloads]
chat.enabled = false
reasoning.enabled = false
tools.enabled = false
code = { path = "own.csv", column = "asked" }
"""


def test_the_rows_that_were_left_out_are_counted_wherever_the_run_is_read(lab):
    with (lab.folder / "own.csv").open("w", newline="") as file:
        rows = ([f"Is ferry {n} late? " * (99 if n % 5 else 1), "Not at all."] for n in range(400))
        csv.writer(file).writerows([["asked", "said"], *rows])
    run = lab.run(matrix=toy_matrix(WORKLOADS, workloads="", command=TOY, checks=["acceptance"]))
    ending = run.output.rpartition("= specconform =")[2]
    reported = "".join(path.read_text(errors="replace") for path in run.folder.glob("allure-results/*-result.json"))
    places = ending, (run.folder / "summary.md").read_text(), run.verdict["prompts"]["code"], reported
    assert (run.status, ["320 of 400 rows left out" in each for each in places]) == (0, [True] * 4)
