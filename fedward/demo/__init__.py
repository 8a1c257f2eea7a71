"""The whole story on synthetic images, with no download."""
