"""What every part is made of: settings, tensors, keyed randomness and the context of its round."""
