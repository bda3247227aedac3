"""Changes to connected layers: making them, undoing them, and finding those that mend a shape error."""
