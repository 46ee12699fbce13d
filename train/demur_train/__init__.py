"""Teachers, students and abstention thresholds."""
