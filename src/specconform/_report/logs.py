"""Attaches each server's logs to one of its tests in Allure, and tells the others which."""

import json
import uuid
from collections.abc import Iterator
from pathlib import Path

from specconform._base.folders import write_atomically
from specconform._base.wording import code_span, inert
from specconform._evidence.run import ServerRecord
from specconform._report import allure_tests, names
from specconform.checks._shared.reporting import FinishedRun

_BYTES_A_SERVER = 64 * 1024  # all go into one HTML file, and the run folder has them whole


def attach(folder: Path, run: FinishedRun) -> None:
    """The test that gets them is the server's worst, where they are most likely to be looked for."""
    results, servers = folder / "allure-results", {server.id: server for server in run.servers}
    holders: dict[str, str] = {}
    for each in allure_tests.read(results, run.verdict):
        if not each.results or not (own := servers.get(each.results[0].case)):
            continue
        notes = []
        for role, server in ("speculative server", own), ("baseline", servers.get(own.baseline or "")):
            if server is None:
                continue
            if server.id in holders:
                notes.append(f"The {role}'s log is attached to {holders[server.id]}.")
                continue
            for name, text in _logs(server, folder):
                write_atomically(results / (source := f"{uuid.uuid4()}-attachment.txt"), text)
                link = {"name": f"{role}: {name}", "source": source, "type": "text/plain"}
                each.data.setdefault("attachments", []).append(link)
                holders[server.id] = f"{code_span(names.name_of(each.results[0]))} of {code_span(own.id)}"
        each.data["description"] = f"{each.data.get('description', '')}\n\n{' '.join(notes)}".strip()
        write_atomically(each.file, json.dumps(each.data, ensure_ascii=False))


def _logs(server: ServerRecord, folder: Path) -> Iterator[tuple[str, str]]:
    for boot in server.boots:
        log = (folder / boot.log).resolve()
        # A stored run may come from anywhere, and must not be able to pull this machine's files into a report.
        if log.is_relative_to(folder.resolve()) and log.is_file():
            yield log.name, inert(_both_ends(log, boot.log, _BYTES_A_SERVER // len(server.boots) // 2))


def _both_ends(log: Path, name: str, size: int) -> str:
    with log.open("rb") as file:
        text = file.read(size)
        if (left := log.stat().st_size - 2 * size) > 0:
            file.seek(-size, 2)
            text += f"\n[{left:,} bytes left out; the run folder has them in {name}]\n".encode()
        return (text + file.read(size)).decode(errors="replace").replace("\r\n", "\n")
