"""What is learnt: a loss, and the scores that judge it."""
