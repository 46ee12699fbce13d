"""What is learned from the features alone: scaling, the range guard and synthetic rows."""
