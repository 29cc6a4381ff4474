"""Measuring a scanner's image quality from images of test objects."""
