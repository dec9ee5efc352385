"""Taking slides through a task: finding them, and running their jobs here, in workers or on a cluster."""
