"""Which device holds which part of a model, on a (data, model) mesh."""
