"""The papers' figures. `figure.py` says how to add one."""
