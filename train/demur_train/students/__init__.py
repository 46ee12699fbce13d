"""Students: regressors that estimate a teacher's uncertainty in one pass."""
