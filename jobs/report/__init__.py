"""report.html, and the tables, figures and tests of differences that a task's sections are made of."""
