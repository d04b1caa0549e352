"""Exports: models that answer without t5keras's training code."""
