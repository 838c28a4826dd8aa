"""The one generator for the loop IR on every GPU: it maps axes to threads, and records what each thread does."""
