"""Pages that open offline: the report, and what it shares with the review page."""
