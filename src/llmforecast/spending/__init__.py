"""What paid work may spend, and how much of it may run at once."""
