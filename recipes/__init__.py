"""Seeded scripts that rebuild everything in blender_find/assets."""
