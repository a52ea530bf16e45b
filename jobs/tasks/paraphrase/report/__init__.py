"""The parts of a report on paraphrase identification."""
