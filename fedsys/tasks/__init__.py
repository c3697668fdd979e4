"""What is learnt: the shape of the samples, a loss, and the scores that judge the result."""
