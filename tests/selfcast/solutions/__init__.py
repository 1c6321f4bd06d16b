"""The reference solutions. Each is a whole program that needs only the standard library."""
