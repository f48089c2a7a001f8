"""The inside of what torch.compile makes."""
