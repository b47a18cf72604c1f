"""A simulated robot behind a driver's wire protocol, as real hardware would be."""
