"""A U-Net for volumes."""
