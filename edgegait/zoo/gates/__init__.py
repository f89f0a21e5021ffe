"""`edgegait check`: each model against its budgets, and against a committed baseline."""
