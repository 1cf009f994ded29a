"""The router: the cheapest loads, shuffles and stores that put bytes where they are wanted."""
