"""Lists the tensors of PyTorch and TensorFlow checkpoints for `detcheck diff`.

PyTorch's files are read with the standard library alone, and nothing that their pickles name is imported.
"""
