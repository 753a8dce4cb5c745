"""What runs inside every Python process of a stage."""
