"""What opens the runs of formats 1 and 2. New runs never come here."""
