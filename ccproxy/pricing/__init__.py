"""List prices, and the cost arithmetic that uses them."""
