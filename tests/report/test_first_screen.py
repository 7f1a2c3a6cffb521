"""The reports of real runs, in a real browser: the decision needs neither a click nor a scroll."""

import json
import shutil

import pytest
from browser import open_html
from evidence import unpack
from harness import SPECCONFORM, Lab

pytestmark = pytest.mark.extended

MARKUP = '</aside></script><img src=x onerror="top.ran=1"><a href="//planted">'
# On the screen, and not scrolled or cut out of any box around it.
IN_SIGHT = """element => {
    const box = element.getBoundingClientRect();
    const seen = y => element.contains(document.elementFromPoint(box.left + 4, y));
    return box.height > 0 && box.right <= innerWidth && seen(box.top + 2) && seen(box.bottom - 2);
}"""
UNCUT = "element => element.scrollHeight <= element.clientHeight + 1 && element.scrollWidth <= element.clientWidth"


def report(lab, folder):
    assert lab.run(str(folder), "--history=history.jsonl", command=(*SPECCONFORM, "report"), out=None).status == 0
    return folder / "report.html"


def in_sight(page, selector):
    page.get_by_test_id("tree-leaf").first.wait_for()
    page.locator("#allure-app-loader").wait_for(state="hidden")
    found = page.locator(selector).all()
    assert found
    assert all(each.evaluate(IN_SIGHT) for each in found)
    return [each.inner_text() for each in found]


def blocking_codes(run):
    failed = (result for result in run.results() if result["verdict"] == "fail" and result["check"] != "regression")
    red = (each for result in failed for each in result["findings"] if each["arm"] == "speculative")
    return sorted(each["code"] for each in red if not {"caused_by", "known_issue"} & set(each))


def assert_leads_with_the_decision(page, run):
    assert sorted(in_sight(page, "#blocking .cause code")) == blocking_codes(run)
    assert all(in_sight(page, "#blocking .cause"))
    assert all(each.evaluate(UNCUT) for each in page.locator("#blocking .cause, #blocking .sentence").all())
    assert in_sight(page, "#speed li")
    assert in_sight(page, "#gaps > ul > li")
    assert in_sight(page, "[data-testid=nav-tab-categories]")
    assert not page.locator('[aria-label^="Success rate"]').first.is_visible()


def test_a_roll_back_shows_both_versions_what_is_new_and_that_it_is_partial(lab):
    builds = unpack("upgrade/builds", lab.folder)
    run = lab.run(f"--replay={builds / '8646'}", f"--against={builds / '9222'}")
    with open_html(report(lab, run.folder)) as visit:
        page = visit.page
        assert in_sight(page, "#verdict, #engines") == ["FAIL (partial)", "llama.cpp 9222 → 8646"]
        assert_leads_with_the_decision(page, run)
        assert len(in_sight(page, "#blocking .tag.new")) == 3
        assert in_sight(page, "#speed .answer") == ["Not measured"]
        assert "speedup" in in_sight(page, "#gaps > ul > li")[0]
        page.locator("#blocking a").filter(has_text="stopping").first.click()
        assert page.get_by_test_id("test-result-info-title").inner_text() == "stopping"
    assert (visit.requests, visit.errors) == ([], [])


def test_every_finding_of_a_run_that_fails_five_checks_is_in_sight(lab):
    run = lab.run(f"--replay={unpack('hybrid/runs', lab.folder) / 'plain'}")
    assert len(blocking_codes(run)) > 5
    with open_html(report(lab, run.folder)) as visit:
        assert_leads_with_the_decision(visit.page, run)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """A speed-up of 0.49 that only warns, and the run's two bugs as a known issue."""
    lab = Lab(tmp_path_factory.mktemp("whole"))
    stored = unpack("vllm-whole", lab.folder)
    manifest = json.loads((stored / "run.json").read_text())
    issue = {"case": "*", "check": "stopping", "finding": "*stop_string*", "reason": "we send no stop (strings)"}
    manifest["matrix"]["known_issues"] = [issue]
    (stored / "run.json").write_text(json.dumps(manifest))
    run = lab.run(f"--replay={stored}")
    report(lab, run.folder)
    return lab, run, manifest


def test_a_slow_down_and_a_known_issue_are_warnings_in_allures_own_pages(whole):
    _, run, _ = whole
    with open_html(run.folder / "report.html") as visit:
        page = visit.page
        assert in_sight(page, "#engines") == ["vLLM 0.23.0"]
        assert in_sight(page, "#speed .answer") == ["No"]
        assert "0.49x to 0.55x" in in_sight(page, "#speed li")[0]
        assert page.locator("#blocking").count() == 0
        assert "Warning" in page.get_by_test_id("metadata-item-broken").inner_text()
        for name in "speedup: code (0.49x)", "stopping":
            leaf = page.get_by_test_id("tree-leaf").filter(has_text=name)
            assert leaf.get_by_test_id("tree-leaf-status-broken").count() == 1
        page.get_by_test_id("nav-tab-categories").click()
        for words in "Known issues", "Warnings", "low_speedup":
            page.locator("#app").get_by_text(words).first.wait_for()
        page.get_by_test_id("nav-tab-resolutionCategories").click()
        page.locator("#app").get_by_text("we send no stop (strings)").first.wait_for()
        page.get_by_test_id("nav-tab-qualityGate").click()
        page.get_by_test_id("quality-gate-result").first.wait_for()
        assert "identity" in page.get_by_test_id("quality-gate-result-rule").all_inner_texts()
        assert page.get_by_test_id("quality-gate-result-failed-icon").count() == 0
    assert (visit.requests, visit.errors) == ([], [])


def test_the_trend_of_durations_has_the_recorded_time_and_not_the_replays(whole):
    lab, _, manifest = whole
    tests = json.loads((lab.folder / "history.jsonl").read_text().splitlines()[0])["testResults"].values()
    seconds = pytest.approx(manifest["seconds"], abs=0.1)
    assert sum(test["stop"] - test["start"] for test in tests) / 1000 == seconds
    assert (max(test["stop"] for test in tests) - min(test["start"] for test in tests)) / 1000 == seconds


def test_a_case_adds_little_to_a_report_and_each_log_is_attached_once(whole):
    _, run, _ = whole
    results = [json.loads(path.read_text()) for path in run.folder.glob("allure-results/*-result.json")]
    logs = [each["name"] for result in results for each in result["attachments"] if each["name"].endswith(".log")]
    assert sorted(logs) == ["baseline: boot-1.log", "speculative server: boot-1.log"]
    data = (run.folder / "report.html").read_text().partition("window.allureReportData[name] = value")[2]
    assert 100_000 < len(data) < 800_000  # with Allure's own 3.6 MB, that is under 1 MB a case from 20 cases up


def test_a_flood_of_hostile_findings_stays_text_and_leaves_speed_and_coverage_in_sight(whole, lab):
    shutil.copytree(whole[1].folder, folder := lab.folder / "run")
    verdict = json.loads((folder / "verdict.json").read_text())
    findings = [{"code": f"code_{n}", "summary": MARKUP * 9, "upstream": MARKUP} for n in range(60)]
    verdict["results"][0] |= {"verdict": "fail", "summary": MARKUP, "findings": findings}
    (folder / "verdict.json").write_text(json.dumps(verdict | {"verdict": "fail", "summary": MARKUP}))
    with open_html(report(lab, folder)) as visit:
        page = visit.page
        assert in_sight(page, "#speed li")
        assert in_sight(page, "#gaps > ul > li")
        assert in_sight(page, "#blocking h2 small") == ["60"]
        assert MARKUP in page.locator("#blocking .sentence").first.text_content()
        page.get_by_test_id("nav-tab-qualityGate").click()
        page.get_by_test_id("quality-gate-result-failed-icon").wait_for()
        assert (page.locator("img[src=x], a[href*=planted]").count(), page.evaluate("window.ran")) == (0, None)
    assert (visit.requests, visit.errors) == ([], [])
