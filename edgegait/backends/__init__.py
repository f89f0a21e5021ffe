"""Graphs to files. Each back end is a module of its own."""
