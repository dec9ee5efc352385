"""From torch networks to the ONNX graphs that grading runs."""
