"""What an experiment came to, for people: the terminal's summary, report.html, and tables and figures for a paper."""
