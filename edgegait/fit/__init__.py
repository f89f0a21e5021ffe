"""Finding the most accurate version of a model that meets a budget."""
