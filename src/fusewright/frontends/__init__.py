"""Front ends: each turns a framework's code into a `Fusion`. Internal."""
