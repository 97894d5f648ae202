"""What the daily commands do with jobs: draft, list, change and await them."""
