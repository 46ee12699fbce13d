"""Which columns are behind an answer, and which behind the doubt about it."""
