"""What users hold: models and runs."""
