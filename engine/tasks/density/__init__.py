"""The density task."""
