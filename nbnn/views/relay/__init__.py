"""The kernel's end of `nbnn.mailbox_files`: it reports runs, obeys orders while a cell is busy, and keeps stills."""
