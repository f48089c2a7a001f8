"""What a probed process and detcheck say to each other."""
