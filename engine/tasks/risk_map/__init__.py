"""The risk-map task."""
