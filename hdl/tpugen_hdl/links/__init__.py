"""Between chips: links that retry, a router, and the unit that sends and lands packets."""
