"""Users' generators: the builder and the views that they get, which check for mistakes, and their launches."""
