"""The probe for TensorFlow and Keras."""
