"""The project folder, its settings, and the stages that fill it."""
