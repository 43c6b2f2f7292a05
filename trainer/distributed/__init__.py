"""Several workers: where each stands in a job, what they do together, and starting them."""
