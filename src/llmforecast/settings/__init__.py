"""The settings: their types and defaults, and the variables, files and plug-ins that supply them."""
