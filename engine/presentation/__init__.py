"""Processing for presentation: mammograms, planes and synthetic 2D images as a clinic would show them."""
