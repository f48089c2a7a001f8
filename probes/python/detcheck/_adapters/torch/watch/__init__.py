"""`detcheck watch`: a tape of each step, from which a bad one is done again."""
