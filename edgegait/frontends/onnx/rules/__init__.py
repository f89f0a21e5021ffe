"""Import rules, one module for each family of ONNX operators. Every module here is loaded."""
