"""The generated C, packaged for Arduino and Zephyr."""
