"""Feet as Blender data."""
