"""Many compiles at once: batches, and the gates that CI runs."""
