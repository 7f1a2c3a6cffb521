"""The HTML report, built by the real Allure and read in a real browser."""

import base64
import io
import json
import os
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from browser import open_html
from PIL import Image

from specconform._base.errors import InputError, SetupError
from specconform._base.folders import bundled
from specconform._report import html
from specconform._report.html import build_html

MARKUP = '</script><img src=x onerror="top.ran=1">'


def build(results, output, history=None, title="Nightly"):
    build_html(results, output, title=title, history=history, progress=lambda message: None)


def add_result(folder, name, status, attachments=(), **fields):
    folder.mkdir(exist_ok=True)
    links = []
    for label, kind, suffix, content in attachments:
        source = f"{uuid.uuid4()}-attachment.{suffix}"
        (folder / source).write_bytes(content)
        links.append({"name": label, "type": kind, "source": source})
    tree = {"parentSuite": "vllm", "suite": "fp8", "subSuite": "mtp"}
    result = {
        "uuid": str(uuid.uuid4()),
        "name": name,
        "fullName": name,
        "status": status,
        "start": 1_700_000_000_000,
        "stop": 1_700_000_001_000,
        "labels": [{"name": label, "value": value} for label, value in tree.items()],
        "attachments": links,
        **fields,
    }
    (folder / f"{result['uuid']}-result.json").write_text(json.dumps(result))


def add_metric(folder, value):
    metric = {"id": "a", "key": "speedup", "title": "Speed-up", "unit": "x", "value": value, "start": 0, "stop": 0}
    (folder / "performance.json").write_text(json.dumps([metric]))


def png(width):
    file = io.BytesIO()
    Image.new("RGB", (width, 20), "blue").save(file, "png")
    return file.getvalue()


def open_test(page, name):
    page.get_by_test_id("tree-leaf").filter(has_text=name).click()
    page.get_by_test_id("test-result-info-title").wait_for()


def open_attachment(page, name):
    attachment = page.get_by_test_id("test-result-attachment").filter(has_text=name)
    attachment.get_by_test_id("test-result-attachment-header").click()
    return attachment


def width_of(image):
    return image.evaluate("image => image.decode().then(() => image.naturalWidth)")


@pytest.fixture(scope="module")
def address():
    """A port of our own, for pages that try to make a request."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"http://127.0.0.1:{server.getsockname()[1]}/pixel.png"


@pytest.fixture(scope="module")
def built(tmp_path_factory, address):
    """Two runs with one history. The second is built twice, and `report` is from the second time."""
    root = tmp_path_factory.mktemp("html")
    first, second = root / "run [1]", root / "run-2"
    add_result(first, "identity", "passed")
    add_metric(first, 1.5)
    add_result(
        second,
        "identity",
        "failed",
        [("regret plot", "image/png", "png", png(123))],
        description=f"| figure |\n|---|\n| regret |\n\n![](data:image/png;base64,{base64.b64encode(png(45)).decode()})",
    )
    add_result(
        second,
        f"stopping {MARKUP}",
        "broken",
        [("output", "text/plain", "txt", MARKUP.encode())],
        statusDetails={"message": f"first line\n{MARKUP}"},
        parameters=[{"name": "text", "value": MARKUP}],
    )
    active = f'{MARKUP}<script src="data:text/javascript,top.ran=1"></script><img id="remote" src="{address}">'
    add_result(second, "memory", "passed", descriptionHtml=active)
    add_metric(second, 2.0)
    report, history = root / "out" / "report.html", root / "kept" / "history.jsonl"
    build(first, report, history)
    build(second, report, history)
    history_before_rebuild = history.read_text()
    build(second, report, history, title=f"Nightly {MARKUP}")
    return SimpleNamespace(report=report, history=history, history_before_rebuild=history_before_rebuild)


def test_report_is_one_file_that_opens_offline(built):
    assert list(built.report.parent.iterdir()) == [built.report]
    assert "googletagmanager" not in built.report.read_text()
    with open_html(built.report) as visit:
        page = visit.page
        page.get_by_test_id("tree-leaf").first.wait_for()
        assert page.get_by_test_id("tree-section-title").all_inner_texts() == ["vllm", "fp8", "mtp"]

        page.get_by_test_id("nav-tab-categories").click()
        page.get_by_text("No verdict").wait_for()
        shown = page.inner_text("body")
        order = [shown.index(text) for text in ("Engine failed a check", "identity", "No verdict", "stopping")]
        assert order == sorted(order)

        page.get_by_test_id("nav-tab-results").click()
        open_test(page, "identity")
        description = page.get_by_test_id("test-result-description-frame").content_frame
        assert description.locator("td").inner_text() == "regret"
        assert width_of(description.locator("img")) == 45
        plot = open_attachment(page, "regret plot")
        assert width_of(plot.get_by_test_id("image-attachment-content").locator("img")) == 123
    assert (visit.requests, visit.errors) == ([], [])


def test_the_data_is_declared_before_allures_script_can_ask_for_it(built):
    page = built.report.read_text()
    assert page.index("window.allureReportData =") < page.index("data:text/javascript;base64,")


def test_the_groups_of_a_large_report_can_be_folded(built, tmp_path):
    (folded := tmp_path / "folded.html").write_text(html._with_app_changed(built.report.read_text(), [html._FOLDED]))
    with open_html(folded) as visit:
        visit.page.get_by_test_id("tree-section-title").first.wait_for()
        assert visit.page.get_by_test_id("tree-leaf").count() == 0


def test_model_output_stays_text(built):
    with open_html(built.report) as visit:
        page = visit.page
        assert MARKUP in page.get_by_test_id("report-title").inner_text()
        open_test(page, "stopping")
        assert MARKUP in page.get_by_test_id("test-result-info-title").inner_text()
        assert f"first line\n{MARKUP}" in page.get_by_test_id("test-result-error-message").first.inner_text()
        assert MARKUP in page.get_by_test_id("metadata-item-value").all_text_contents()
        assert MARKUP in open_attachment(page, "output").get_by_test_id("code-attachment-content").inner_text()
        assert page.locator("img[src=x]").count() == 0
    assert (visit.requests, visit.errors) == ([], [])


def test_html_description_can_neither_run_nor_fetch(built, address):
    with open_html(built.report) as visit:
        open_test(visit.page, "memory")
        image = visit.page.get_by_test_id("test-result-description-frame").content_frame.locator("#remote")
        image.evaluate("image => image.decode().catch(() => null)")
        assert visit.page.evaluate("window.ran") is None
    assert visit.requests == []
    assert any(address in error and "Content Security Policy" in error for error in visit.errors)


def test_browser_helper_notices_requests_and_errors(tmp_path, address):
    (tmp_path / "page.html").write_text(f'<img src="{address}"><script>throw Error("oops")</script>')
    with open_html(tmp_path / "page.html") as visit:
        pass
    assert visit.requests == [address]
    assert "oops" in visit.errors


def test_building_again_adds_no_history(built):
    assert built.history.read_text() == built.history_before_rebuild
    assert len(built.history_before_rebuild.splitlines()) == 2


def test_history_and_trends_show_the_earlier_run_only(built):
    with open_html(built.report) as visit:
        page = visit.page
        open_test(page, "identity")
        page.get_by_test_id("test-result-tab-history").click()
        earlier = page.get_by_test_id("test-result-history-item")
        earlier.get_by_test_id("tree-leaf-status-passed").wait_for()
        assert earlier.count() == 1
        page.goto(f"{built.report.as_uri()}#/metrics")
        assert "+0.5" in page.get_by_role("row").filter(has_text="Speed-up").first.inner_text()
        page.goto(f"{built.report.as_uri()}#/charts")
        page.get_by_text("Results by run").wait_for()
    assert (visit.requests, visit.errors) == ([], [])


def test_lock_file_pins_everything_and_names_no_host():
    text = bundled("reports", "allure", "package-lock.json").read_text()
    assert "://" not in text
    assert all("integrity" in package for path, package in json.loads(text)["packages"].items() if path)


@pytest.fixture
def results(tmp_path):
    add_result(tmp_path / "results", "identity", "passed")
    return tmp_path / "results"


def test_missing_or_empty_results(tmp_path):
    with pytest.raises(InputError, match="no such folder"):
        build(tmp_path / "absent", tmp_path / "report.html")
    with pytest.raises(InputError, match="holds no test results"):
        build(tmp_path, tmp_path / "report.html")


def test_damaged_result_is_not_left_out(results, tmp_path):
    (results / "cut-result.json").write_text('{"status": "fai')
    with pytest.raises(InputError, match=r"cut-result\.json"):
        build(results, tmp_path / "report.html")


def test_file_that_is_not_history_is_refused(results, tmp_path):
    (tmp_path / "verdict.json").write_text('{"format": 1}\n')
    with pytest.raises(InputError, match="line 1: is not Allure history"):
        build(results, tmp_path / "report.html", tmp_path / "verdict.json")


def write_programs(folder, node, npm="exit 0", version="v22.1.0"):
    folder.mkdir(parents=True)
    for name, body in {"node": f'[ "$1" = --version ] && echo {version} && exit\n{node}', "npm": npm}.items():
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """Put stand-ins for node and npm first on PATH, with an empty cache."""
    monkeypatch.setenv("SPECCONFORM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    return lambda node, **rest: write_programs(tmp_path / "bin", node, **rest)


def allure_that_writes(extra=""):
    page = f'<meta charset="utf-8"><script>window.allureReportData[name] = 1</script>{extra}'
    entry = '{"uuid": "u", "testResults": {}}'
    return f"""cd "$(dirname "$4")"; mkdir report; echo '{page}' >report/index.html; echo '{entry}' >>history.jsonl"""


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("echo out of memory; exit 3", r"(?s)Allure failed with exit status 3.*out of memory"),
        ("exit 0", "without writing the report"),
        (allure_that_writes('<script src="//www.googletagmanager.com/moved.js"></script>'), "remote host"),
    ],
    ids=["crash", "no-report", "analytics-in-a-new-form"],
)
def test_failed_build_changes_nothing(programs, results, tmp_path, node, message):
    programs(node)
    (tmp_path / "report.html").write_text("old")
    with pytest.raises(SetupError, match=message):
        build(results, tmp_path / "report.html", tmp_path / "history.jsonl")
    assert (tmp_path / "report.html").read_text() == "old"
    assert not (tmp_path / "history.jsonl").exists()


def test_deadline(programs, results, tmp_path, monkeypatch):
    programs("exec sleep 60")
    monkeypatch.setattr(html, "BUILD_DEADLINE_S", 0.2)
    with pytest.raises(SetupError, match="Allure did not finish within"):
        build(results, tmp_path / "report.html")


def test_failed_install_is_tried_again(programs, results, tmp_path):
    programs(allure_that_writes(), npm=f'[ -e "{tmp_path}/online" ] || {{ echo ENOTFOUND; exit 1; }}')
    with pytest.raises(SetupError, match=r"(?s)npm ci failed.*ENOTFOUND"):
        build(results, tmp_path / "report.html")
    with pytest.raises(SetupError, match="npm ci failed"):
        build(results, tmp_path / "report.html")
    (tmp_path / "online").touch()
    build(results, tmp_path / "report.html")
    assert (tmp_path / "report.html").exists()


@pytest.mark.parametrize("shared_history", [False, True])
def test_builds_at_once_share_an_install_and_lose_no_history(programs, tmp_path, shared_history):
    programs(f"sleep 0.2; {allure_that_writes()}", npm=f'echo "$@" >>"{tmp_path}/installs"; sleep 0.2')
    history = tmp_path / "history.jsonl" if shared_history else None

    def run(name):
        add_result(tmp_path / name, "identity", "passed")
        build(tmp_path / name, tmp_path / f"{name}.html", history)

    with ThreadPoolExecutor() as pool:
        list(pool.map(run, "abc"))
    [install] = (tmp_path / "installs").read_text().splitlines()
    assert install.startswith("ci --ignore-scripts")
    if history:
        assert len(history.read_text().splitlines()) == 3


def test_history_keeps_only_the_latest_runs(programs, results, tmp_path):
    programs(allure_that_writes())
    history = tmp_path / "history.jsonl"
    history.write_text("".join(f'{{"uuid": "{n}", "testResults": {{}}}}\n' for n in range(html.RUNS_IN_HISTORY)))
    build(results, tmp_path / "report.html", history)
    kept = [json.loads(line)["uuid"] for line in history.read_text().splitlines()]
    assert (len(kept), kept[0]) == (html.RUNS_IN_HISTORY, "1")


def test_allure_gets_the_metrics_of_every_earlier_run_and_the_tests_of_only_a_few(programs, results, tmp_path):
    programs(f'cp "$(dirname "$4")/history.jsonl" "{tmp_path}/given"; {allure_that_writes()}')
    test = {"status": "failed", "message": "first line\n" + "x" * 5000, "trace": "x" * 5000}
    entries = ({"uuid": str(n), "testResults": {"id": test}, "metrics": {"speedup": n}} for n in range(30))
    (tmp_path / "history.jsonl").write_text("".join(f"{json.dumps(entry)}\n" for entry in entries))
    build(results, tmp_path / "report.html", tmp_path / "history.jsonl")
    given = [json.loads(line) for line in (tmp_path / "given").read_text().splitlines()]
    assert [entry["metrics"]["speedup"] for entry in given] == list(range(30))
    slim = {"id": {"status": "failed", "message": "first line"}}
    assert [entry["testResults"] for entry in given] == [{}] * 20 + [slim] * 10


def test_old_node_gives_way_to_a_pinned_one(programs, results, tmp_path, monkeypatch):
    programs("exit 1", npm="exit 1", version="v18.19.0")
    write_programs(tmp_path / "conda" / "bin", allure_that_writes("from conda"))
    monkeypatch.setattr(html.conda, "install", lambda spec, progress: tmp_path / "conda")
    build(results, tmp_path / "report.html")
    assert "from conda" in (tmp_path / "report.html").read_text()
