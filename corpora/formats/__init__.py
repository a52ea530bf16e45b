"""A parser for each family of formats. Each makes a Table of a file, or returns None if it is of another format."""
