"""From a file to features and labels: reading, choosing columns, and splitting."""
