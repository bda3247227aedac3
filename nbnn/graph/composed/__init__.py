"""Public ops that are made of other public ops. A trace holds those, so whatever reads traces need not know these."""
