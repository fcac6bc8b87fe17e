"""Working in an application's context, and leaving its state as it was."""
