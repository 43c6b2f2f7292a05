"""Decoding images, and what is done to their pixels."""
