"""Many fits that share one X: batches, the bootstrap, penalty paths and cross-validation."""
