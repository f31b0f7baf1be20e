"""From what the user asked for to the runs that will be trained."""
