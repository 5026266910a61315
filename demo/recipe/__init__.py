"""How Rooms is trained and packed. Nothing here is needed to use the model."""
