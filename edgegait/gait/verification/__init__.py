"""Verifying people who were never in training: an embedding, three scorers, and enrolment."""
