"""The PyTorch backend. It never imports bpy."""
