"""The acr task."""
