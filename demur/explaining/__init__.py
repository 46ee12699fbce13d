"""Which columns are behind an answer, and which behind its uncertainty."""
