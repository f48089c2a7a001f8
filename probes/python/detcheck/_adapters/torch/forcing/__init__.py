"""The runs of `detcheck compare`: one keeps its values, and the others are forced to them."""
