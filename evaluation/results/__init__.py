"""What was predicted: reading it, scoring it and comparing it. Nothing here needs torch."""
