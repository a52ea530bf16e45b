"""What every command shares: arguments, output, and progress bars."""
