"""The bundled gait models and their training. `edgegait.gait.training.train` is the way in."""
