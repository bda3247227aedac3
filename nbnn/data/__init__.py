"""What users pass as data, turned into checked arrays and batches."""
