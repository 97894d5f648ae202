"""Pure builders of the objects that the operator and the webhook create."""
