"""The folders that the user granted, and the broker that controls access to them."""
