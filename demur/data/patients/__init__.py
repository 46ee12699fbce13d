"""From hourly patient records to a table that a model can learn from."""
