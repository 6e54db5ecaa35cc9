"""FIND, a neural model of human feet, for Blender. Importing this loads neither bpy nor torch."""


def register() -> None:
    from . import ui

    ui.register()


def unregister() -> None:
    from . import ui

    ui.unregister()
