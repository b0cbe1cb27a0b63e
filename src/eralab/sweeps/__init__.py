"""Many runs from one command, and tables that compare them. A fork may delete this package."""
