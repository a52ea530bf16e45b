"""Writes report.html, and the tables, plots and tests of differences that it is made of."""
