"""Operators, one module for each family. Import them from their module."""
