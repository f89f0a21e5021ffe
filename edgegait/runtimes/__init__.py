"""Other people's runtimes, which front ends and back ends both use as judges."""
