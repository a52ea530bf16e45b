"""What an experiment came to, for people: tables in the terminal and report.html."""
