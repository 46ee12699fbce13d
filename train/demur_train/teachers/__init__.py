"""Teachers: distributions over networks, and how each kind is trained."""
