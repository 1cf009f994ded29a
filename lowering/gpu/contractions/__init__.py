"""Contractions on a GPU. `launches.py` chooses between the kernels of `tiled.py` and `direct.py`."""
