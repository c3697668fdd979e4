"""ACT, adaptive clients training: budgets, what to freeze, and the delay model."""
