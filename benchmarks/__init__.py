"""Long measurements. Each writes its own table in docs/."""
