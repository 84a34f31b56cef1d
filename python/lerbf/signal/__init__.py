"""What is sent: constellations and frames."""
