"""Whole training runs, from data files to a model folder."""
