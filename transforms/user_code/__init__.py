"""Users' own loaders and handlers: finding them, recording them, and calling them safely."""
