"""Where work runs beyond this process's memory or its one interpreter: data sets, and large batches."""
