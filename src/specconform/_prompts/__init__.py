"""Prompts from the user's files, from public sets and from our own, sampled with a seed."""

from specconform._prompts.cycles import repetitive
from specconform._prompts.files import load_file
from specconform._prompts.formats import Reading
from specconform._prompts.named import load_named, named_sets
from specconform._prompts.pool import Pool, Prompt, text_in

__all__ = ["Pool", "Prompt", "Reading", "load_file", "load_named", "named_sets", "repetitive", "text_in"]
