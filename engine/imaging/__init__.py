"""X-ray imaging, which turns a phantom into noisy projections and a dose."""
