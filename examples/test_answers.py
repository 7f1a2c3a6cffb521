"""Do both arms give the same answers? Run: specconform run test_answers.py -k "answers or identity"."""

import re

import specconform

# In the style of GSM8K. A language model wrote them for this example.
QUESTIONS = [
    "Mia has 3 red pens and 4 blue pens. How many pens does Mia have?",
    "A baker makes 12 rolls and sells 5 rolls. How many rolls are left?",
    "A box holds 6 eggs. How many eggs are in 3 boxes?",
    "Tom reads 10 pages a day. How many pages does Tom read in 4 days?",
    "A bus has 20 seats, and 8 seats are taken. How many seats are free?",
    "Two friends share 14 apples equally. How many apples does each friend get?",
    "Ana has 9 coins and finds 2 more coins. How many coins does Ana have now?",
    "A ticket costs 5 dollars. How many dollars do 5 tickets cost?",
]
# One worked example keeps the replies short.
EXAMPLE = [
    {"role": "user", "content": "Sam has 2 cats and 6 dogs. How many pets does Sam have?"},
    {"role": "assistant", "content": "Sam has 2 + 6 = 8 pets."},
]


@specconform.paired
def answers(server):
    """The last number of each reply. This runs once on each arm, and the run stores what it returns."""
    found = []
    for question in QUESTIONS:
        messages = [*EXAMPLE, {"role": "user", "content": question}]
        reply = server.client.chat.completions.create(
            model=server.model, messages=messages, temperature=0, max_tokens=32
        )
        numbers = re.findall(r"\d+", reply.choices[0].message.content or "")
        found.append(int(numbers[-1]) if numbers else None)
    return found


def test_both_arms_give_the_same_answers(answers):
    pairs = zip(answers.speculative, answers.baseline, strict=True)
    same = sum(ours is not None and ours == theirs for ours, theirs in pairs)
    # Not all of them: where two tokens nearly tie, rounding can send a healthy server down another path.
    assert same >= len(QUESTIONS) - 3, answers
