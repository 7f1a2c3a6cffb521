import re
import tomllib
from pathlib import Path

import pytest
from harness import ROOT, toy_matrix

from specconform._base.errors import InputError
from specconform._evidence.run import Selected, ServerSettings
from specconform._evidence.verdict import Finding
from specconform._matrix import codes
from specconform._matrix.checks import CheckSettings, installed_checks
from specconform._matrix.matrix import Matrix
from specconform._matrix.schema import KnownIssue
from specconform._verdict import known_issues
from specconform._verdict.decision import decide, results_of, with_causes
from specconform.checks._shared.judgement import Judgement
from specconform.engines import upstream

SHORT, BATCHED = "wrong_token.short_prompt", "wrong_token.batched"


def issue(check="identity", **keys):
    return KnownIssue(case="*", check=check, reason="why", **keys)


def results(found, *issues, check="identity", version="0.26.0", **fields):
    findings = tuple(Finding(code=code, summary=code, count=5, of=20) for code in found)
    judgement = Judgement("fail" if found else "pass", "", findings=findings, **fields)
    return results_of(judgement, Selected(case="c", check=check), CheckSettings(), issues, [version])


def outcome(*args, **options):
    own, *warnings = results(*args, **options)
    return own.blocks, [each.findings[0].code for each in warnings]


@pytest.mark.parametrize(
    ("found", "named", "blocks"),
    [
        ([SHORT], SHORT, False),
        ([SHORT, BATCHED], SHORT, True),
        ([SHORT, BATCHED], [BATCHED, SHORT], False),
        ([SHORT, BATCHED], "WRONG_TOKEN.*", False),
        (["crash"], "wrong_token.*", True),
        (["boot_failed"], "*", True),
    ],
)
def test_an_entry_excuses_the_codes_that_it_names_and_no_others(found, named, blocks):
    assert outcome(found, issue(finding=named)) == (blocks, [])


@pytest.mark.parametrize(("version", "wanted"), [("0.23.0", (False, [])), ("0.27.1", (True, ["lapsed_known_issue"]))])
def test_an_entry_holds_for_its_versions(version, wanted):
    assert outcome([SHORT], issue(finding=SHORT, version="0.2[3-6].*"), version=version) == wanted


@pytest.mark.parametrize(
    ("check", "named", "wanted"),
    [
        ("identity", "crash", (True, [])),
        ("identity", None, (False, ["broad_known_issue"])),
        ("sampling", "crash", (False, ["unfinished_check"])),
    ],
)
def test_an_excused_fault_that_ended_its_check_leaves_the_rest_unjudged(check, named, wanted):
    assert outcome(["crash"], issue(check, finding=named), check=check, unfinished=True) == wanted


def test_a_broad_entry_still_excuses_a_crash_and_prints_the_entry_that_would_replace_it():
    own, warning = results(["crash"], issue())
    assert (own.excused, warning.findings[0].code, "crash" in warning.summary) == (True, "broad_known_issue", True)
    (entry,) = tomllib.loads(warning.details.partition("\n")[2])["known_issues"]
    assert (entry["finding"], outcome(["crash"], KnownIssue(**entry))) == ("crash", (False, []))


def test_an_excused_failure_is_no_pass_where_the_evidence_is_lacking():
    (own,) = results([SHORT], issue(finding=SHORT), unclear="nothing was drafted")
    assert (own.verdict, own.blocks) == ("inconclusive", True)


def test_an_entry_that_nothing_needs_is_said():
    assert results([], issue(finding=SHORT))[0].stale
    assert outcome([SHORT], issue(finding=SHORT), issue(finding=BATCHED)) == (False, ["stale_known_issue"])


@pytest.mark.parametrize("version", ["0.26.1rc1.dev43+g[x]*", 'b1-"${HOME}\\', "ü😀"])
def test_a_suggested_entry_matches_whatever_the_version_is_called(version):
    own = results([SHORT], version=version)[0]
    text = known_issues.entry(own, own.findings[0], [version])
    assert "${" not in text
    assert outcome([SHORT], KnownIssue(**tomllib.loads(text)["known_issues"][0]), version=version) == (False, [])


@pytest.mark.parametrize(
    ("keys", "place"),
    [
        ('finding = "wrong_tokens"', "finding"),
        ('finding = "lost_text.context_edge"', "finding"),  # another check's
        ('finding = "boot_failed"', "finding"),
        ("finding = []", "finding"),
        ("version = 0.30", "version"),
    ],
)
def test_an_entry_that_could_never_match_is_refused(keys, place):
    text = toy_matrix(f'[[known_issues]]\ncase = "*"\ncheck = "identity"\nreason = "r"\n{keys}')
    with pytest.raises(InputError, match=rf"known_issues.*{place}"):
        Matrix.restore(Path("m.toml"), tomllib.loads(text))


@pytest.mark.parametrize(
    ("cause", "check", "effect", "follows"),
    [
        ("wrong_token.alone", "state", "wrong_token.later_turn", True),
        ("wrong_token.alone", "sampling", "ignored_setting.top_k", True),
        ("wrong_token.alone", "sampling", "ignored_setting.ban", False),
        ("wrong_token.alone", "logprobs", "wrong_logprob.prompt", False),
        (BATCHED, "state", "wrong_token.cache_hit", False),
        (SHORT, "logprobs", "wrong_logprob.generated", False),
    ],
)
def test_wrong_tokens_explain_only_what_they_can_reach(cause, check, effect, follows):
    first = results([cause])
    second = with_causes(results([effect], check=check)[0], first)
    assert (second.follows, second.blocks, decide([second, *first], ["c"])[1].split()[0].strip(",")) == (
        follows,
        True,
        "identity",
    )


def test_an_excused_cause_explains_nothing():
    first = results(["wrong_token.alone"], issue(finding="wrong_token.*"))
    assert not with_causes(results(["wrong_token.later_turn"], check="state")[0], first).follows


@pytest.mark.parametrize(
    ("version", "method", "block", "code", "report"),
    [
        ("0.26.1rc1.dev43+gdebd", "ngram", "272", "wrong_token.alone", "vllm#39273"),
        ("0.23.0", "mtp", "784", SHORT, "vllm#49918"),
        ("0.23.0", "mtp", "16", SHORT, None),
        ("0.35.0", "mtp", "784", SHORT, None),
        ("0.23.0", "mtp", "784", BATCHED, None),  # no prefix caching
        ("unknown", "mtp", "784", SHORT, None),
    ],
)
def test_a_report_is_shown_only_for_its_engine_version_and_set_up(version, method, block, code, report):
    settings = ServerSettings(version=version, context=64, other={"block_size": block})
    bug = upstream.lookalike("vllm", [version], method, settings, "identity", code)
    assert (bug and bug.report) == report


def test_the_table_of_upstream_bugs_names_real_codes_and_is_in_the_docs():
    for bug in upstream.bugs():
        assert all(issue(check, finding=list(patterns)) for check, patterns in bug.findings.items())
        assert bug.report in (ROOT / "docs/bugs.md").read_text()


def test_the_docs_list_every_code():
    page = (ROOT / "docs/findings.md").read_text()
    sources = "".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    warnings = re.findall(r'warning\(\s*"([a-z_.]+)"', sources)
    every = {*warnings, *(code for check in installed_checks() for code in codes.of_check(check))}
    assert {code for code in every if f"`{code}`" not in page} == set()
