"""A check: speculation must not make replies much shorter or longer.

[checks.reply_length]
max_ratio = 1.5
"""

from collections.abc import Iterator

from specconform import Check, CheckSettings, Finding, Pair, Server

PROMPTS = ("Count from one to twenty.", "Name the days of the week.", "Say 'good morning' five times.")


class ReplyLength(Check):
    codes = ("shorter_replies", "longer_replies")  # a known issue can name these

    class Settings(CheckSettings):
        max_ratio: float = 2.0

    def record(self, server: Server) -> list[str]:
        """Runs on each arm. It keeps the text, so that a replay can judge it under another limit."""
        replies = (
            server.client.chat.completions.create(
                model=server.model, messages=[{"role": "user", "content": prompt}], temperature=0, max_tokens=24
            )
            for prompt in PROMPTS
        )
        return [reply.choices[0].message.content or "" for reply in replies]

    def judge(self, pair: Pair[list[str]]) -> Iterator[Finding]:
        ours, theirs = len("".join(pair.speculative)), len("".join(pair.baseline))
        summary = f"the replies have {ours} characters, and the baseline's have {theirs}"
        if ours == 0 or theirs > ours * self.settings.max_ratio:
            yield Finding(code="shorter_replies", summary=summary)
        elif ours > theirs * self.settings.max_ratio:
            yield Finding(code="longer_replies", summary=summary)
