"""Uses of a trained model: from texts to batches, and from outputs to answers."""
