"""Torch modules: the quantum models, binary networks and classical baselines."""
