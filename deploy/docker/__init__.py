"""The Docker backend: the image, the engine, and a container for each participant."""
