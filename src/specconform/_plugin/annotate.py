"""Hands a test's page to Allure."""

from collections.abc import Sequence
from typing import Any

import allure

from specconform._base.wording import code_span
from specconform._evidence.folder import RunFolder
from specconform._evidence.run import Arms, Selected
from specconform._evidence.verdict import Result
from specconform._matrix.matrix import Case
from specconform._report import markdown, page
from specconform._report.names import name_of

dynamic: Any = allure.dynamic
attach: Any = allure.attach


def label(case: Case, test: Selected) -> None:
    dynamic.parent_suite(case.engine_name)
    dynamic.suite(case.model_name)
    dynamic.sub_suite(f"{case.draft_name}, k = {case.k}")
    dynamic.feature(test.check)


def describe(case: Case, results: Sequence[Result], arms: Arms[Any, Any] | None, folder: RunFolder) -> None:
    result = results[0]
    dynamic.title(name_of(result))
    if any(each.level == "warn" and each.troubled for each in results):
        dynamic.tag("warning")
    if result.known_issue:
        dynamic.tag("known issue")
    hardware = folder.server(case.id).hardware or folder.manifest().hardware
    description, attachments = page.build(case, results, arms, hardware)
    if result.changes:
        description += "\n\n" + "\n".join(f"- Changed: {code_span(change)}" for change in result.changes)
    if result.compared:
        description += f"\n\n{markdown.old_beside_new(result.compared)}"
    dynamic.description(description)
    for attachment in attachments:
        attach(attachment.body, attachment.name, attachment.media_type, attachment.extension)
