"""One record of a compile, how its figures are derived, and its renderings."""
