"""Many runs at once: a study is planned, swept, tabulated and reported."""
