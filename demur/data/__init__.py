"""Users' data on its way to rows: tables, and patients' records."""
