"""Import rules, one module for each family of Keras layers. Every module here is loaded."""
