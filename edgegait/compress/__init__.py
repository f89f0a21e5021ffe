"""Lossy steps: quantization, pruning and their recovery."""
