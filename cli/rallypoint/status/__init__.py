"""`rallypoint status`: `source` reads what the operator has diagnosed, and `view` lays it out."""
