"""The project folder, and one function a stage."""
