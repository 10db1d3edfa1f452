"""What runs in a slot: data, models, training and scoring."""
