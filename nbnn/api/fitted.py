"""Moved to network/measures.py."""

from nbnn.network.measures import Measures as Measures
