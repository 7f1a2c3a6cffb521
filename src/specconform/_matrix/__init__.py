"""The matrix file: what to boot, with which prompts, against which limits."""
