"""Prompts that any language model continues and any n-gram drafter matches."""

import random

from specconform._prompts.pool import Prompt

_CYCLE = 8
_REPEATS = 4

# Common, so that each is one token in most vocabularies; four letters each, so that all prompts are equally long.
_VOCABULARY = """
    area baby ball band bank base bear bell bird blue boat body book cake call camp card case city club coat cold cook
    corn dark date deep desk door duck east edge face fact farm fast fire fish five flag food foot four game gate gift
    girl gold hair half hall hand head heat hill home hope hour idea iron king lake land leaf life line lion list long
    love mail meal meat milk mind moon name neck news nine nose note page park path plan play pool rain rice ring road
    rock roof room rose salt sand seat ship shop side sign skin snow soft song soup star step team test time town tree
    walk wall warm wave week west wild wind wine wood word work year
"""
_WORDS = tuple(_VOCABULARY.split())


def repetitive(index: int, *, seed: int) -> Prompt:
    """A cycle of words, repeated and then started once more.

    The words spell the index, lowest digit first, so that prompts share next to nothing that a prefix cache could
    keep: 128 neighbours differ in the first word, 16,256 within two, and two million within three.
    """
    unused, rest = list(_WORDS), index
    cycle: list[str] = []
    for _ in range(_CYCLE):
        rest, digit = divmod(rest, len(unused))
        random.Random(f"{seed} {' '.join(cycle)}").shuffle(unused)
        cycle.append(unused.pop(digit))
    return Prompt(id=f"repetitive-{index}", text=" ".join(cycle * _REPEATS + cycle[:1]))
