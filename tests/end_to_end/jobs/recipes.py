"""Runs each recipe of docs/training.md in this process, as one rank. Its arguments are the recipes' files."""

import runpy
import sys

root, *recipes = sys.argv[1:]
for recipe in recipes:
    sys.argv = [recipe, root]
    runpy.run_path(recipe, run_name="__main__")
