"""Networks that label the pixels of 2D images."""
