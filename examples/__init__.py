"""Scripts that use the add-on as a user would."""
