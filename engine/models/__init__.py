"""The models on trial, each beside its settings and its cost. Importing them does not load torch."""
