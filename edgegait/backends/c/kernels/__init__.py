"""Kernels, one module for each family or technique. Every module here is imported, and registers its own."""
