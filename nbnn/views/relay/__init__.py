"""The kernel's end of `nbnn.exchange`: it reports runs, obeys orders while a cell is busy, and keeps stills."""
