"""Builds the release files that `./dev package` writes to dist/."""
