"""What one pass keeps of the rows."""
