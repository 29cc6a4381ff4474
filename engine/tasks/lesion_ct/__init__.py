"""The lesion-ct task."""
