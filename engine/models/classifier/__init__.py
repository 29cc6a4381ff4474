"""Networks that grade small images."""
