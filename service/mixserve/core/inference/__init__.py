"""What follows from a model: its probabilities, its uncertainty, and how well it fits."""
