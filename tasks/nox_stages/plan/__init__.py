"""Turns settings, arguments and facts into what a stage will do. Nothing here starts or changes anything."""
