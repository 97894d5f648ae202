"""The typed messages that Rallypoint's processes exchange. Both ends import them from here."""
