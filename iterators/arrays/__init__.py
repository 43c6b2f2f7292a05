"""`.npz` files, and the `array` source."""
