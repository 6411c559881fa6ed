"""What is known of a model's limits, and when to look again. No I/O and no clock."""
