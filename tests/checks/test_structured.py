"""A document that the token limit cut short is judged as far as it goes."""

import pytest

from specconform._evidence.chat import ChatReply, ChatRequest
from specconform._evidence.run import Arms, Recording, ServerRecord
from specconform._evidence.traffic import SpecDecodeCounts
from specconform.checks._shared.copy_prompts import object_of
from specconform.checks.structured.evidence import Document, Documents
from specconform.checks.structured.judge import follows_the_schema

SCHEMA = object_of(words={"type": "array", "items": {"enum": ["red", "blue"]}, "minItems": 2})
QUESTION = ChatRequest(topic="JSON schemas", body={"response_format": {"json_schema": {"schema": SCHEMA}}})
VALID = '{"words": ["red", "blue"]}'


def recording(*replies):
    drafts = SpecDecodeCounts(steps=1, proposed=3, accepted=2)
    answers = [ChatReply(content=content, finish=finish, drafts=drafts) for content, finish in replies]
    documents = [Document(question=QUESTION, command="curl", answer=answer, concurrency=1) for answer in answers]
    return Recording(evidence=Documents(documents=documents), finished=True)


@pytest.mark.parametrize(
    ("content", "finish", "faults"),
    [
        ("", "length", ""),
        ('{"words": ["red", "bl', "length", ""),
        (VALID + "\n\n\n", "length", ""),
        ('{"words": ["red", "bl', "stop", "not_json"),
        ('{{"words": [', "length", "not_json"),
        (VALID + " That is", "length", "not_json"),
        ('{"words": ["pink", "bl', "length", "against_schema"),
        ('{"words": ["red"]}', "stop", "against_schema"),
    ],
)
def test_only_what_was_written_is_held_against_it(content, finish, faults):
    sound = (VALID, "stop")
    judgement = follows_the_schema(Arms(recording(sound, (content, finish)), recording(sound), ServerRecord(id="case")))
    assert (judgement.verdict, judgement.metrics["faults"]) == ("fail" if faults else "pass", faults)


def test_one_unfinished_reply_proves_nothing():
    arms = Arms(recording(("{", "length")), recording((VALID, "stop")), ServerRecord(id="case"))
    assert follows_the_schema(arms).verdict == "inconclusive"
