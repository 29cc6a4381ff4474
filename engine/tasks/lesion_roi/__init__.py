"""The lesion-roi task."""
