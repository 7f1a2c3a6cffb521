"""The engines. No other layer knows their names, flags or wire formats."""

from specconform._engines.llamacpp.recipe import LlamaCppRecipe
from specconform._engines.recipe import Recipe
from specconform._engines.sglang import SglangRecipe
from specconform._engines.vllm import VllmRecipe

RECIPES: dict[str, type[Recipe]] = {"vllm": VllmRecipe, "sglang": SglangRecipe, "llamacpp": LlamaCppRecipe}
