"""Folders of images, and the `image_folder` source."""
