"""The parts of a report on sentence ordering."""
