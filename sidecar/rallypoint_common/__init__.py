"""What every Rallypoint process needs of its host: addresses, signals, errors and an HTTP port."""
