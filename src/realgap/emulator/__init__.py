"""A simulated robot behind the protocol, as a user's firmware would be."""
