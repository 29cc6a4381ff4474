"""Reconstruction of volumes from projections on any grid, and the ground truth on the same grid."""
