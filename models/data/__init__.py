"""Tables from any library, read as columns and handed on as batches of numbers."""
