"""What is known of a link: its channel, noise and curvature, the loops, and the lock."""
